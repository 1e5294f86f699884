"""Decides from a sample which columns are features, of what kind, and why the others are not."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from evalgen.data.init.sample import Rows
from evalgen.data.leaks import is_property_of, leak_in
from evalgen.data.storage.loading import MAX_BROKEN_SHARE
from evalgen.inference.schema import Features, Kind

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
_OUTCOMES = re.compile(
    r"\b(dwell\w*|purchased?|bought|booked|booking|bookings|conversion|converted|ordered|revenue"
    r"|gmv|cart|liked|watched|(watch|play|read|stay|click) (time|seconds|ms|ts|timestamp)"
    r"|time (spent|on)|clicked)\b"
)
_HISTORY = re.compile(
    r"\b(past|prev\w*|prior|last|hist\w*|avg|mean|rate|ratio|pred\w*|expected|prob\w*|score|window"
    r"|user|visitor|\d+[dhw]|days?)\b"
)
_FEW = 20
"""Below this many, all values may well differ without being ids."""


@dataclass(frozen=True)
class Choices:
    features: Features
    separators: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason, by column."""


def choose_features(sample: Rows, unusable: dict[str, str]) -> Choices:
    chosen: dict[str, dict[str, Kind]] = {"context": {}, "item": {}}
    separators, left_out = {}, dict(unusable)
    for name, known_scope in sample.scopes.items():
        rows, words = sample.of(name), _words(name)
        if rows["value"].n_unique() < 2:
            left_out[name] = "it never varies" if rows["value"].count() else "it is always empty"
            continue
        scope = known_scope or _scope(rows)
        separator = _tag_separator(rows["value"].drop_nulls())
        kind = _kind(rows, words, scope, separator)
        if kind == "number":
            rows = rows.with_columns(value=pl.col("number").fill_nan(None))
        if reason := _objection(rows, words, scope, kind):
            left_out[name] = reason
            continue
        chosen[scope][name] = kind
        if kind == "tags" and separator not in (None, "|"):
            separators[name] = str(separator)
    return Choices(Features(**chosen), separators, left_out)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _share(flags: pl.Series) -> float:
    return float(flags.sum()) / max(1, len(flags))


def _scope(rows: pl.DataFrame) -> str:
    """Judged on the lists with an unusual value, or a rare badge would pass for context."""
    usual = rows["value"].mode().sort()[0]
    value = pl.col("value")
    lists = rows.group_by("list_id").agg(
        varies=value.n_unique() > 1, tells=value.ne_missing(usual).any() & (pl.len() > 1)
    )
    if lists["tells"].any():
        return "context" if _share(lists.filter("tells")["varies"]) < MAX_BROKEN_SHARE else "item"
    return "context" if is_property_of(rows, "user_id") else "item"


def _kind(rows: pl.DataFrame, words: list[str], scope: str, separator: str | None) -> Kind:
    known = rows.filter(pl.col("number").is_not_nan().fill_null(True))
    unreadable = known.filter(pl.col("number").is_null())
    few_lists = unreadable["list_id"].n_unique() <= MAX_BROKEN_SHARE * rows["list_id"].n_unique()
    if few_lists and len(unreadable) < 0.1 * len(known):
        return "category" if _is_code(known.drop_nulls("number"), words, scope) else "number"
    texts = known["value"].unique()
    if _is_vector(texts, words):
        return "vector"
    is_array = texts.str.contains(r"(?s)^\[.*\]$|^\{[^:]*\}$") & ~texts.str.starts_with('[{"')
    return "tags" if separator or _share(is_array) > 0.9 else "category"


def _is_vector(texts: pl.Series, words: list[str]) -> bool:
    """Equally many numbers in each cell. Whole numbers are the ids of tags, unless named so."""
    texts = texts.filter(texts != "[]")
    numeric = texts.str.contains(r"^[\[{(]?[-+\d.eE\s,;|]+[\]})]?$")
    sizes = texts.str.count_matches(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?")
    dotted = texts.str.contains(r"\.\d*\.")  # a version or an address
    if texts.is_empty() or _share(numeric & ~dotted & (sizes == sizes.mode().max())) < 0.95:
        return False
    is_named = {"vector", "vec", "embedding", "emb"}.intersection(words)
    return bool(is_named) or _share(texts.str.contains(r"\..*[\s,;|].*\.")) > 0.5


def _tag_separator(texts: pl.Series) -> str | None:
    """Tags recur in other company, so there are fewer of them than of their combinations."""
    distinct = texts.filter(~texts.str.contains(r"^[\[{]")).unique()
    for separator in "|;,":
        if _share(distinct.str.contains(separator, literal=True)) > 0.1:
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
    owners = rows.unique(
        ["user_id" if is_property_of(rows, "user_id") else "list_id"]
        if scope == "context"
        else ["item_id", "number"]
    )
    values, counts = np.unique(owners["number"].to_numpy(), return_counts=True)
    if len(values) < _FEW or 2 * len(values) < np.ptp(values):
        return False
    return bool(np.mean(np.diff(counts) ** 2 / (counts[1:] + counts[:-1])) > 3)


def _objection(rows: pl.DataFrame, words: list[str], scope: str, kind: Kind) -> str | None:
    phrase = " ".join(words)
    if leak := leak_in(rows, of_list=scope == "context"):
        return f"it gives the outcome away: {leak}"
    if (
        _OUTCOMES.search(phrase)
        and not _HISTORY.search(phrase)
        and not is_property_of(rows, "item_id")
    ):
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
    whole = len(values) >= _FEW and (values == values.round()).all() and values.is_unique().all()
    # Some of this many random whole numbers would be equal, unless their range were wider.
    if whole and np.ptp(values.to_numpy()) < len(values) ** 2 / 20:
        return "it numbers the rows or lists, so no value would come up again"
    return None


def _not_a_category(rows: pl.DataFrame, words: list[str], scope: str) -> str | None:
    texts = rows["value"].unique()
    if _share(texts.str.contains(r"^\[?\{")) > 0.9:
        return "it holds nested records"
    if _share(texts.str.contains(r"^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.]\d{4}|^\d\d?:\d\d")) > 0.9:
        return "it is a date or a time; export an age or an hour instead"
    sentences = _share(texts.str.count_matches(r"\S+") >= 5) > 0.5
    if sentences and "query" not in words:
        return "it is free text"
    unit, count = ("list", rows["list_id"].n_unique()) if scope == "context" else ("row", len(rows))
    if len(texts) > 0.9 * count >= 0.9 * _FEW or (
        scope == "context" and words == ["session", "id"]
    ):
        return f"it is an id: nearly every {unit} or session has a value of its own"
    if len(texts) > 0.9 * rows["item_id"].n_unique() >= 0.9 * _FEW and is_property_of(
        rows, "item_id"
    ):
        return "it is free text or another name for the item, and item_id is used already"
    return None
