"""What generated lists are made of: three-item patterns, and coverage of categories."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from evalgen.errors import EvalgenError
from evalgen.features.arrays import MISSING, Array
from evalgen.features.encoder import FeatureGroup
from evalgen.features.kinds import Category
from evalgen.schema.columns import Features
from evalgen.study.results import Pattern, Patterns, Variety

LEAST_SHOWINGS = 20
MOST_PATTERNS = 100
SHARDS = 4


def best_patterns(
    shards: Sequence[Path], features: Features, chosen: str | None
) -> Patterns | None:
    """The better half of a category's runs of three, by their mean clicks in the logs."""
    categories = [name for name, kind in features.item.items() if kind == "category"]
    if chosen is not None and chosen not in categories:
        raise EvalgenError(
            f"study.pattern_feature is {chosen!r}, which is not an item feature of kind category. "
            f"Those are: {', '.join(categories) or 'none'}."
        )
    rows = pl.read_parquet(
        list(shards[:SHARDS]), columns=["list_id", "click", *categories], glob=False
    )
    sizes = {name: rows[name].drop_nulls().n_unique() for name in categories}
    varied = sorted((name for name in categories if sizes[name] > 1), key=sizes.__getitem__)
    feature = chosen or next(iter(varied), None)
    if feature is None:
        return None
    ranked = _ranked_runs(rows.select("list_id", "click", value=rows[feature]))
    best = ranked.head(min(MOST_PATTERNS, ranked.height // 2)).iter_rows()
    patterns = [Pattern(run=(a, b, c), shown=n, clicks=clicks) for a, b, c, n, clicks in best]
    return Patterns(feature=feature, best=patterns) if patterns else None


def variety_of(codes: Array, item: FeatureGroup, patterns: Patterns | None) -> Variety:
    """`codes` [lists, slots, columns] are those of the items shown, and `MISSING` past the end."""
    categories = {c.name: c for c in item.coded[1:] if isinstance(c, Category)}
    values = {name: codes[..., item.span(column).start] for name, column in categories.items()}
    shares = []
    if patterns:
        column, shown = categories[patterns.feature], values[patterns.feature]
        runs = np.stack([shown[:, :-2], shown[:, 1:-1], shown[:, 2:]], axis=-1)
        counts = [(runs == column.codes(p.run)).all(axis=-1).sum() for p in patterns.best]
        shares = (np.cumsum(counts) / max(1, int((codes[:, 2:, 0] != MISSING).sum()))).tolist()
    coverage = {
        name: float(np.mean([len(set(row) - {MISSING}) for row in lists.tolist()]))
        for name, lists in values.items()
    }
    return Variety(coverage=coverage, pattern_shares=shares)


def _ranked_runs(rows: pl.DataFrame) -> pl.DataFrame:
    places = ["first", "second", "third"]
    runs = rows.select(
        *(pl.col("value").shift(-ahead).alias(place) for ahead, place in enumerate(places)),
        clicks=pl.col("click").cast(pl.Int64).rolling_sum(3).shift(-2),
        whole=pl.col("list_id") == pl.col("list_id").shift(-2),
    )
    return (
        runs.filter("whole")
        .drop_nulls()
        .group_by(places)
        .agg(pl.len(), pl.mean("clicks"))
        .filter(pl.col("len") >= LEAST_SHOWINGS)
        .sort("clicks", *places, descending=True)
    )
