"""The one spelling of an id or a category. `logs/macros.sql` has the same rules in SQL."""

import re
from typing import Annotated

from pydantic import AfterValidator

_WORDS = {"": None, r"\N": None, "True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_WHOLE = re.compile(r"(-?[1-9][0-9]*)\.0+|-?(0)\.0+")
_PADDED = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]*[1-9]0+")
_SCIENTIFIC = re.compile(r"-?(0\.0000[0-9]{1,40}|[1-9](\.[0-9]+)?[eE][-+][0-9]{1,2})")


def spelled(text: str) -> str | None:
    r"""`7.0` is `7`, `True` is `true` and `\N` is missing. `007`, `12e3` and `1.10` stay."""
    if "." in text and (whole := _WHOLE.fullmatch(text)):
        return whole[1] or whole[2]
    return _WORDS.get(text, text)


def spelled_category(text: str) -> str | None:
    """Unlike an id, a category may be a measure such as a size, so `2.50` is also `2.5`."""
    if _SCIENTIFIC.fullmatch(text):
        return float_text(float(text))
    return text.rstrip("0") if _PADDED.fullmatch(text) else spelled(text)


def float_text(number: float) -> str:
    return str(int(number) if number.is_integer() and abs(number) < 1e30 else number)


Id = Annotated[str, AfterValidator(lambda text: spelled(text) or text)]
"""A setting that names an item, a test or an arm of the logs."""
