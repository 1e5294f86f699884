"""Decides from a sample which columns are features, of what kind, and why the others are not."""

from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from evalgen.logs.init.kinds import kind_of, scope_of, tag_separator
from evalgen.logs.init.objections import objection_to
from evalgen.logs.init.sample import Rows
from evalgen.logs.init.words import words_of
from evalgen.logs.names import plain
from evalgen.schema.columns import Features, Kind


@dataclass(frozen=True)
class Choices:
    features: Features
    separators: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason, by column."""


def choose_features(sample: Rows, unusable: dict[str, str], outcomes: Collection[str]) -> Choices:
    chosen: dict[str, dict[str, Kind]] = {"context": {}, "item": {}}
    separators, taken = {}, {*map(plain, outcomes)}
    left_out = {name: why for name, why in unusable.items() if plain(name) not in taken}
    for name, known_scope in sample.scopes.items():
        if plain(name) in taken:
            continue
        rows, words = sample.of(name), words_of(name)
        if rows["value"].n_unique() < 2:
            left_out[name] = "it never varies" if rows["value"].count() else "it is always empty"
            continue
        scope = known_scope or scope_of(rows)
        separator = tag_separator(rows["value"].drop_nulls())
        kind = kind_of(rows, words, scope, separator)
        if kind == "number":
            rows = rows.with_columns(value=pl.col("number").fill_nan(None))
        if reason := objection_to(rows, name, scope, kind):
            left_out[name] = reason
            continue
        chosen[scope][name] = kind
        if kind == "tags" and separator not in (None, "|"):
            separators[name] = str(separator)
    return Choices(Features(**chosen), separators, left_out)
