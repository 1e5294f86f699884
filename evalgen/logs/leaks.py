"""Finds features that give the outcome away, because they are only known after the click."""

from collections.abc import Iterator, Mapping

import duckdb
import polars as pl

from evalgen.errors import EvalgenError
from evalgen.features.kinds import KINDS
from evalgen.logs import sql
from evalgen.logs.hindsight import computed_from_clicks
from evalgen.logs.properties import PLAUSIBLE, is_property
from evalgen.logs.warehouse import Warehouse
from evalgen.schema.columns import Features

SAMPLE_ROWS = 300_000
_BY_CHANCE = 1e-6
_PERFECT_AUC = 0.99
_HINDSIGHT = "it was computed from these very clicks, and follows even their random ups and downs"
_DATE_IT = ", or give its table a timestamp column and compute each row from earlier clicks only"
_GUARDRAIL = ", and name it in logs.guardrails if it is an outcome"


def refuse_leaks(warehouse: Warehouse, features: Features) -> None:
    """Raise if a declared feature gives the outcome away in the warehouse's lists."""
    trusted = warehouse.schema.logs.known_before_click
    suspects = {name: kind for name, kind in features.kinds.items() if name not in trusted}
    if suspects and (leak := next(_leaks(warehouse.db, suspects, features), None)):
        name, reason = leak
        raise EvalgenError(
            f"The feature {name!r} gives the outcome away: {reason}. A model would rely on "
            "it, and it is not known when a list is ranked. Remove it from [features] in "
            f"evalgen.toml{_DATE_IT if reason == _HINDSIGHT else _GUARDRAIL}. If it really "
            "is known before the list is shown, name it in logs.known_before_click."
        )


def leak_in(rows: pl.DataFrame, *, of_list: bool) -> str | None:
    """How the column `value` gives `click` away, if it does. Floats count as quantities."""
    if reason := _row_by_row(rows, of_list):
        return reason
    if not is_property(rows, "value", "user_id" if of_list else "item_id", PLAUSIBLE):
        return None
    value = "value" if rows["value"].dtype.is_float() else "hash(value)"
    time = "timestamp" if "timestamp" in rows.columns else "NULL::TIMESTAMP AS timestamp"
    with duckdb.connect() as db:
        db.register("sample", rows.to_arrow())
        db.execute(
            f"CREATE VIEW log AS SELECT list_id, item_id, user_id, click, {time}, value FROM sample"
        )
        return _HINDSIGHT if _in_hindsight(db, "log", {"f": value}, of_list) else None


def _leaks(
    db: sql.Database, suspects: Mapping[str, str], features: Features
) -> Iterator[tuple[str, str]]:
    """Each feature that leaks, with the reason."""
    types = {name: KINDS[kind].dtype for name, kind in suspects.items()}
    values = {n: sql.name(n) if types[n] is float else f"hash({sql.name(n)})" for n in suspects}
    every = 1 + (sql.one(db, "SELECT sum(length) FROM lists") or 0) // SAMPLE_ROWS
    columns = ", ".join(f"{value} AS f{n}" for n, value in enumerate(values.values()))
    rows = db.sql(f"""
        SELECT list_id, item_id, click, {columns}
        FROM impressions WHERE hash(list_id) % {every} = 0""").pl()
    for n, name in enumerate(suspects):
        if reason := _row_by_row(rows.with_columns(value=f"f{n}"), name in features.context):
            yield name, reason
    # A sample of lists would not do here: it hides most of the noise that such a feature knows.
    for group, of_list in ((features.item, False), (features.context, True)):
        if single := {name: values[name] for name in group if types.get(name) in (float, str)}:
            for name in _in_hindsight(db, "impressions", single, of_list):
                yield name, _HINDSIGHT


def _in_hindsight(db: sql.Database, log: str, values: dict[str, str], of_list: bool) -> list[str]:
    """The features, given as SQL, that were computed from their item's or their user's clicks."""
    names = {f"f{n}": name for n, name in enumerate(values)}
    columns = ", ".join(f"{values[name]} AS {alias}" for alias, name in names.items())
    showings = f"""(
        SELECT list_id, {"user_id" if of_list else "item_id"} AS owner, epoch(timestamp) AS time,
            click::INT AS clicks, {columns} FROM {log})"""
    if of_list:  # One list's clicks depend on each other, so it counts as one showing.
        showings = f"""(
            SELECT list_id, owner, sum(clicks) AS clicks, {sql.each("min", ["time", *names])}
            FROM {showings} GROUP BY owner, list_id)"""
    return [names[alias] for alias in computed_from_clicks(db, showings, [*names])]


def _row_by_row(rows: pl.DataFrame, of_list: bool) -> str | None:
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
