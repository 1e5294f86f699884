"""Why a column should not be a feature."""

import numpy as np
import polars as pl

from evalgen.logs.init.kinds import FEW, share
from evalgen.logs.init.words import comes_after_the_click, words_of
from evalgen.logs.leaks import leak_in
from evalgen.logs.properties import is_property
from evalgen.schema.columns import Kind


def objection_to(rows: pl.DataFrame, name: str, scope: str, kind: Kind) -> str | None:
    words = words_of(name)
    if leak := leak_in(rows, of_list=scope == "context"):
        return f"it gives the outcome away: {leak}"
    if comes_after_the_click(name) and not is_property(rows, "value", of="item_id"):
        return "it gives the outcome away: by its name, it is known only after the click"
    if "propensity" in words:
        return "it describes how the logged list was chosen, which a new list cannot have"
    for key in ("position", "arm"):
        if _is_copy(rows, key):
            return f"it is a copy of the {key}"
    if kind == "number":
        return _serial_number(rows, scope)
    return _not_a_category(rows.drop_nulls("value"), words, scope) if kind == "category" else None


def _is_copy(rows: pl.DataFrame, key: str) -> bool:
    known = rows.drop_nulls([key, "value"])
    commonest = known.group_by(key, "value").len().group_by(key).agg(pl.all().sort_by("len").last())
    is_fixed = commonest["len"].sum() >= 0.99 * len(known) >= 3 * len(commonest)
    return is_fixed and commonest["value"].n_unique() > max(1, len(commonest) / 2)


def _serial_number(rows: pl.DataFrame, scope: str) -> str | None:
    values = (rows.unique("list_id") if scope == "context" else rows)["value"].drop_nulls()
    whole = len(values) >= FEW and (values == values.round()).all() and values.is_unique().all()
    # Some of this many random whole numbers would be equal, unless their range were wider.
    if whole and np.ptp(values.to_numpy()) < len(values) ** 2 / 20:
        return "it numbers the rows or lists, so no value would come up again"
    return None


def _not_a_category(rows: pl.DataFrame, words: list[str], scope: str) -> str | None:
    texts = rows["value"].unique()
    if share(texts.str.contains(r"^\[?\{")) > 0.9:
        return "it holds nested records"
    if share(texts.str.contains(r"^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.]\d{4}|^\d\d?:\d\d")) > 0.9:
        return "it is a date or a time; export an age or an hour instead"
    sentences = share(texts.str.count_matches(r"\S+") >= 5) > 0.5
    if sentences and "query" not in words:
        return "it is free text"
    unit, count = ("list", rows["list_id"].n_unique()) if scope == "context" else ("row", len(rows))
    if _one_each(texts, count):
        return f"it is an id: nearly every {unit} has a value of its own"
    if _one_each(texts, rows["item_id"].n_unique()) and is_property(rows, "value", of="item_id"):
        return "it is free text or another name for the item, and item_id is used already"
    return None


def _one_each(values: pl.Series, owners: int) -> bool:
    return owners >= FEW and len(values) > 0.9 * owners
