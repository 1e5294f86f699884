"""Checks of a request's single values, which give each the spelling that it has in a log."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic_core import CoreSchema
from pydantic_core import core_schema as cs

from evalgen.schema.spelling import float_text, spelled_category
from evalgen.schema.spelling import spelled as spelled


def then(function: Callable[[Any], object], schema: CoreSchema) -> CoreSchema:
    return cs.no_info_after_validator_function(function, schema)


def any_of(schemas: list[Any], **options: Any) -> CoreSchema:
    return cs.union_schema(schemas, mode="left_to_right", **options)


def integer(least: int | None = None, most: int | None = None) -> CoreSchema:
    """From Python, NumPy's integers will do too."""
    strict = cs.int_schema(strict=True, ge=least, le=most)
    lenient = cs.no_info_before_validator_function(
        lambda value: int(value) if isinstance(value, np.integer) else value, strict
    )
    return cs.json_or_python_schema(strict, lenient)


def identifier(longest: int, *, needed: bool) -> CoreSchema:
    return _text(longest, _needed_id if needed else _id, _whole, shortest=int(needed))


def category(longest: int) -> CoreSchema:
    return _text(longest, _category, float_text, shortest=0)


def _text(
    longest: int, spell: Callable[[str], str | None], write: Callable[[float], str], shortest: int
) -> CoreSchema:
    """Text, or a value that stands for text."""
    # These would pass for floats, and so be rounded, or gain digits as a float32 does.
    scalars = cs.is_instance_schema((Decimal, np.integer, np.bool_, np.float32, np.float16))
    fraction = then(write, NUMBER)
    from_python = any_of([then(lambda value: spell(_scalar_text(value)), scalars), fraction])
    return any_of(
        [
            then(spell, cs.str_schema(min_length=shortest, max_length=longest, strict=True)),
            then(str, cs.int_schema(strict=True)),
            then(lambda flag: str(flag).lower(), cs.bool_schema(strict=True)),
            cs.json_or_python_schema(fraction, from_python),
        ],
        custom_error_type="text",
        custom_error_message=f"should be text of 1 to {longest} characters",
    )


def _scalar_text(value: Any) -> str:
    if not math.isfinite(value):
        raise ValueError
    if isinstance(value, np.floating):
        return float_text(float(value if float(value).is_integer() else str(value)))
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _whole(number: float) -> str:
    """From 2**53 on, a float may have lost digits, and so name something else."""
    if not (number.is_integer() and abs(number) < 2**53):
        raise ValueError
    return float_text(number)


@lru_cache(2**16)
def _needed_id(text: str) -> str:
    if (found := spelled(text)) is None:
        raise ValueError
    return found


_id, _category = lru_cache(2**12)(spelled), lru_cache(2**16)(spelled_category)
NUMBER = cs.float_schema(strict=True, allow_inf_nan=False)
