"""Checks of single JSON values, which give each the spelling that it has in a log."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic_core import CoreSchema
from pydantic_core import core_schema as cs


def then(function: Callable[[Any], object], schema: CoreSchema) -> CoreSchema:
    return cs.no_info_after_validator_function(function, schema)


def integer(least: int | None = None, most: int | None = None) -> CoreSchema:
    """From Python, NumPy's integers will do too."""
    strict = cs.int_schema(strict=True, ge=least, le=most)
    lenient = cs.no_info_before_validator_function(
        lambda value: int(value) if isinstance(value, np.integer) else value, strict
    )
    return cs.json_or_python_schema(strict, lenient)


def text(longest: int, *also: CoreSchema) -> CoreSchema:
    """Text, or one of the values below that can stand for text."""
    return cs.union_schema(
        [cs.str_schema(min_length=1, max_length=longest, strict=True), *also],
        mode="left_to_right",
        custom_error_type="text",
        custom_error_message=f"should be text of 1 to {longest} characters",
    )


NUMBER = cs.float_schema(strict=True, allow_inf_nan=False)
BLANK = then(lambda _: None, cs.literal_schema([""]))
WHOLE = then(str, integer())
FLAG = then(lambda flag: str(flag).lower(), cs.bool_schema(strict=True))
FRACTION = then(lambda number: str(int(number) if number.is_integer() else number), NUMBER)
