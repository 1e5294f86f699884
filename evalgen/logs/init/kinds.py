"""Tells context from item features, codes from quantities, and tags from vectors."""

import numpy as np
import polars as pl

from evalgen.logs.properties import is_property
from evalgen.logs.storage.loading import MAX_BROKEN_SHARE
from evalgen.schema.columns import Kind

FEW = 20
"""Fewer values than this say little about their column."""

_CODES = {
    "id", "ids", "uid", "uuid", "key", "code", "codes", "zip", "zipcode", "postcode", "sku",
    "type", "kind", "category", "cat", "class", "group", "segment", "cluster", "brand", "seller",
    "shop", "store", "author", "channel", "country", "region", "city", "query", "topic", "genre",
    "device", "platform", "source", "campaign", "destination",
}  # fmt: skip
_QUANTITIES = {
    "price", "cost", "amount", "count", "cnt", "num", "number", "n", "total", "score", "rating",
    "stars", "age", "length", "size", "duration", "days", "hours", "minutes", "seconds", "year",
    "views", "likes", "reviews", "votes", "stock", "distance", "weight",
}  # fmt: skip


def share(flags: pl.Series) -> float:
    return float(flags.sum()) / max(1, len(flags))


def scope_of(rows: pl.DataFrame) -> str:
    """Judged on the lists with an unusual value, or a rare badge would pass for context."""
    usual = rows["value"].mode().sort()[0]
    value = pl.col("value")
    lists = rows.group_by("list_id").agg(
        varies=value.n_unique() > 1,
        clashes=value.drop_nulls().n_unique() > 1,
        tells=value.ne_missing(usual).any() & (pl.len() > 1),
    )
    if lists["clashes"].any():  # as context, it would have those lists quarantined
        return "item"
    if lists["tells"].any():
        return "context" if share(lists.filter("tells")["varies"]) < MAX_BROKEN_SHARE else "item"
    return "context" if is_property(rows, "value", of="user_id") else "item"


def kind_of(rows: pl.DataFrame, words: list[str], scope: str, separator: str | None) -> Kind:
    known = rows.filter(pl.col("number").is_not_nan().fill_null(True))
    unreadable = known.filter(pl.col("number").is_null())
    few_lists = unreadable["list_id"].n_unique() <= MAX_BROKEN_SHARE * rows["list_id"].n_unique()
    if few_lists and len(unreadable) < 0.1 * len(known):
        return "category" if _is_code(known.drop_nulls("number"), words, scope) else "number"
    texts = known["value"].unique()
    if _is_vector(texts, words):
        return "vector"
    is_array = texts.str.contains(r"(?s)^\[.*\]$|^\{[^:]*\}$") & ~texts.str.starts_with('[{"')
    return "tags" if separator or share(is_array) > 0.9 else "category"


def _is_vector(texts: pl.Series, words: list[str]) -> bool:
    """Equally many numbers in each cell. Whole numbers are the ids of tags, unless named so."""
    texts = texts.filter(texts != "[]")
    numeric = texts.str.contains(r"^[\[{(]?[-+\d.eE\s,;|]+[\]})]?$")
    sizes = texts.str.count_matches(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?")
    dotted = texts.str.contains(r"\.\d*\.")  # a version or an address
    if texts.is_empty() or share(numeric & ~dotted & (sizes == sizes.mode().max())) < 0.95:
        return False
    is_named = {"vector", "vec", "embedding", "emb"}.intersection(words)
    return bool(is_named) or share(texts.str.contains(r"\..*[\s,;|].*\.")) > 0.5


def tag_separator(texts: pl.Series) -> str | None:
    """Tags recur in other company, so there are fewer of them than of their combinations."""
    distinct = texts.filter(~texts.str.contains(r"^[\[{]")).unique()
    for separator in "|;,":
        if share(distinct.str.contains(separator, literal=True)) > 0.1:
            tags = distinct.str.split(separator).explode().str.strip_chars()
            if separator == "|" or tags.n_unique() <= min(len(distinct), len(tags) / 2):
                return separator
    return None


def _is_code(rows: pl.DataFrame, words: list[str], scope: str) -> bool:
    numbers = rows["number"]
    if (numbers != numbers.round()).any() or not numbers.is_finite().all():
        return False
    if rows["value"].str.contains(r"^0\d+$").any() or (words and words[-1] in _CODES):
        return True
    if _QUANTITIES.intersection(words) or _CODES.intersection(words):
        return not _QUANTITIES.intersection(words)
    if rows["value"].str.contains(r"^\d{16,}$").any():
        return True
    # A quantity is about as common as its neighbour. Codes fill their range but are not.
    of_context = "user_id" if is_property(rows, "value", of="user_id") else "list_id"
    once_each = rows.unique([of_context if scope == "context" else "item_id", "number"])
    values, counts = np.unique(once_each["number"].to_numpy(), return_counts=True)
    if len(values) < FEW or 2 * len(values) < np.ptp(values):
        return False
    jumps = np.diff(counts) ** 2 / (counts[1:] + counts[:-1])
    return bool(jumps.mean() > 3)
