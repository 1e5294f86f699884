"""Finds features that give the outcome away, because they are only known after the click."""

import polars as pl

from evalgen.errors import EvalgenError
from evalgen.features.kinds import KINDS
from evalgen.logs import sql
from evalgen.logs.properties import is_property
from evalgen.logs.warehouse import Warehouse
from evalgen.schema.columns import Features

SAMPLE_ROWS = 300_000
_BY_CHANCE = 1e-6
_PERFECT_AUC = 0.99


def refuse_leaks(warehouse: Warehouse, features: Features) -> None:
    """Raise if a declared feature gives the outcome away in a sample of the warehouse's lists."""
    trusted = warehouse.schema.logs.known_before_click
    suspects = [name for name in features.kinds if name not in trusted]
    if not suspects:
        return
    every = 1 + (sql.one(warehouse.db, "SELECT sum(length) FROM lists") or 0) // SAMPLE_ROWS
    numbers = {name for name, kind in features.kinds.items() if KINDS[kind].dtype is float}
    columns = (
        sql.name(name) if name in numbers else f"hash({sql.name(name)})" for name in suspects
    )
    rows = warehouse.db.sql(f"""
        SELECT list_id, item_id, click, {", ".join(f"{c} AS f{n}" for n, c in enumerate(columns))}
        FROM impressions WHERE hash(list_id) % {every} = 0""").pl()
    for n, name in enumerate(suspects):
        if reason := leak_in(rows.with_columns(value=f"f{n}"), of_list=name in features.context):
            raise EvalgenError(
                f"The feature {name!r} gives the outcome away: {reason}. A model would rely on "
                "it, and it is not known when a list is ranked. Remove it from [features] in "
                "evalgen.toml; logs.guardrails reports it in A/B results instead. If it really "
                "is known before the list is shown, name it in logs.known_before_click."
            )


def leak_in(rows: pl.DataFrame, *, of_list: bool) -> str | None:
    """How the column `value` gives `click` away, if it does. Floats count as quantities."""
    if is_property(rows, "value", of="item_id"):
        return None
    if of_list:
        rows = rows.group_by("list_id").agg(pl.col("value").first(), pl.col("click").any())
    if rows["click"].n_unique() < 2:
        return None
    # Whole lists are clicked so often that a keen group of users can come close to always.
    if _moves_only_with_clicks(rows, tolerance=0.01 if of_list else 0.1):
        return "it has a value of its own only where there was a click"
    return "by itself it tells clicks from the rest" if _separates(rows) else None


def _moves_only_with_clicks(rows: pl.DataFrame, tolerance: float) -> bool:
    unclicked = rows.filter(~pl.col("click"))
    resting = unclicked["value"].mode().sort()[0]
    moved = rows.filter(pl.col("value").ne_missing(resting))
    misses, miss_rate = int((~moved["click"]).sum()), len(unclicked) / len(rows)
    if misses > tolerance * miss_rate * len(moved):
        return False
    from scipy.stats import binom  # slow to import, and seldom needed

    return bool(binom.cdf(misses, len(moved), miss_rate) < _BY_CHANCE)


def _separates(rows: pl.DataFrame) -> bool:
    clicks = int(rows["click"].sum())
    others = len(rows) - clicks
    if min(clicks, others) < 20:
        return False
    click = pl.col("click").cast(pl.Float64)
    if rows["value"].dtype.is_float():
        auc = _auc(rows, pl.col("value").fill_null(-float("inf")))
        return max(auc, 1 - auc) >= _PERFECT_AUC
    # A category scores the click rate of its other rows, so that rare values learn nothing.
    elsewhere = (click.sum().over("value") - click + click.mean()) / pl.len().over("value")
    return _auc(rows, elsewhere) >= _PERFECT_AUC


def _auc(rows: pl.DataFrame, score: pl.Expr) -> float:
    """The Mann-Whitney form, which saves `init` the import of scikit-learn."""
    rank, click = score.rank(), pl.col("click")
    gap = rank.filter(click).mean() - rank.filter(~click).mean()
    return float(rows.select(0.5 + gap / pl.len()).item())
