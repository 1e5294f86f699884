"""Logged lists as requests again, so that a ranker can be asked what it would have shown."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from evalgen.datasets.rows import list_lengths
from evalgen.datasets.slots import PLACE, laid_out, locate
from evalgen.features.encoder import Encoder
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.schema.columns import Features

LEAST_TO_HALVE = 4


def as_offered(rows: pl.DataFrame, encoder: Encoder) -> pl.DataFrame:
    """Each list's distinct candidates in their incoming order, with its positions on the first.

    The rows that have a position are then the list that the caller would have shown.
    """
    where = locate(laid_out(rows, encoder.features), encoder)
    rows = rows.select(pl.exclude("arm"))  # A request is in no arm that rearranged it.
    rows = rows.with_columns(_list=where["list"], **{PLACE: where["place"]})
    slots = rows.select("_list", "position", where["rank"].alias(PLACE))
    distinct = rows.sort("_list", PLACE, maintain_order=True).filter(_is_new_item())
    ranked = distinct.drop("position").with_columns(_rank().alias(PLACE))
    return ranked.join(slots, ["_list", PLACE], "left", maintain_order="left").drop("_list")


def with_other_items(
    offered: pl.DataFrame, times: int, features: Features, scores: Collection[str]
) -> pl.DataFrame:
    """Stand-ins for candidates that were not logged: other lists' items, behind each list's own.

    Their upstream `scores` go on falling as they do in the second half of the list.
    """
    rng, lengths = np.random.default_rng(0), list_lengths(offered)
    theirs = ["item_id", *(name for name in features.item if name not in scores)]
    lasts, middles = (
        offered[(lengths.cumsum() - 1 - back).repeat((times - 1) * lengths)]
        for back in (0, lengths // 2)
    )
    halves = (_rank() + 1) / (lasts[PLACE] - middles[PLACE]).clip(1)
    falling = (
        (pl.col(name) + halves * (lasts[name] - middles[name])).clip(
            offered[name].min(), offered[name].max()
        )
        for name in scores
    )
    drawn = offered.select(theirs)[rng.integers(offered.height, size=lasts.height)]
    others = lasts.with_columns(*drawn, *falling, position=pl.lit(None, pl.Int64))
    rows = pl.concat([offered, others]).sort("list_id", maintain_order=True)
    return rows.filter(_is_new_item()).with_columns(_rank().alias(PLACE))


def halved(offered: pl.DataFrame) -> pl.DataFrame:
    """Requests of real candidates alone: each list's own items, for half of its slots."""
    length = pl.len().over("list_id")
    is_wanted = (2 * _rank() < length) | (length < LEAST_TO_HALVE)
    return offered.with_columns(pl.when(is_wanted).then("position"))


def requests_of(offered: pl.DataFrame, features: Features) -> Iterator[dict[str, Any]]:
    """For each list, the `/rank` request that offers its candidates for its positions."""
    declared = [name for name in ["user_id", *features.kinds] if name in offered.columns]
    surfaces = iter(laid_out(offered, features).filter(rank=0)["surface"])
    records = iter(offered.select("item_id", "position", *declared).iter_rows(named=True))
    for length in list_lengths(offered).tolist():
        rows = [next(records) for _ in range(length)]
        yield {
            "user_id": rows[0].get("user_id"),
            "surface": next(surfaces),
            "context": {name: rows[0].get(name) for name in features.context},
            "candidates": [{n: row.get(n) for n in ["item_id", *features.item]} for row in rows],
            "positions": [row["position"] for row in rows if row["position"] is not None],
        }


def rerank(offered: pl.DataFrame, ranker: Ranker) -> pl.DataFrame:
    """The lists that the ranker would show. Each row keeps its incoming place."""
    deployment, numbers, start = Deployment.of(ranker), list[int](), 0
    for request in requests_of(offered, ranker.features):
        numbers += [start + index for index in deployment.ranking(request).order]
        start += len(request["candidates"])
    return offered[numbers].with_columns(offered["position"].drop_nulls())


def _is_new_item() -> pl.Expr:
    return pl.struct("list_id", "item_id").is_first_distinct()


def _rank() -> pl.Expr:
    return pl.int_range(pl.len()).over("list_id")
