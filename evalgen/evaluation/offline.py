"""Measures of predicted against logged clicks, and the position-only model to beat."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import polars as pl

from evalgen.datasets.positions import overall_rate, position_rates
from evalgen.datasets.rows import amount_of
from evalgen.datasets.slots import surface_of
from evalgen.evaluation.changes import gain_per_list, observed_column, predicted_column
from evalgen.features.surfaces import MOST_SURFACES
from evalgen.schema.columns import Features
from evalgen.schema.evidence import Check, Measures, PositionRate, SurfaceMeasures

CALIBRATION_TOLERANCE = 0.2
LOG_LOSS_TOLERANCE = 0.005
NAMELESS = "(no surface)"
MAX_LOG_LOSS_TOLERANCE = 0.01
"""The most of a challenger's higher log loss that is put down to chance."""
UNIT = pl.coalesce("user " + pl.col("user_id"), "^_visitor$", "list " + pl.col("list_id")).alias(
    "unit"
)
"""What counts as one independent observation. In shards, `_visitor` names a session."""


class Model(Protocol):
    @property
    def features(self) -> Features: ...

    @property
    def outcomes(self) -> Sequence[str]: ...

    def predict_outcomes(self, rows: pl.DataFrame, alone: bool = False) -> np.ndarray:
        """[rows, members, outcomes]"""


def predictions(
    model: Model, rows: pl.DataFrame, member: int | None = None, *, alone: bool = False
) -> dict[str, np.ndarray]:
    """By outcome, those of one member or of all. A model with only one has none to leave out."""
    every = model.predict_outcomes(rows, alone)
    own = every.mean(axis=1) if member is None or every.shape[1] == 1 else every[:, member]
    return dict(zip(model.outcomes, own.T, strict=True))


@dataclass(frozen=True)
class PositionBaseline:
    """The click rate of each surface's positions, drawn a little towards the overall rate."""

    rates: pl.DataFrame
    overall: float
    features: Features
    outcomes: Sequence[str] = ("click",)

    @classmethod
    def fit(cls, shards: Sequence[Path], features: Features) -> Self:
        rows = pl.scan_parquet(list(shards), glob=False)
        counts = (
            rows.group_by(_named_surface(rows.collect_schema(), features), "position")
            .agg(pl.col("click").cast(pl.Int64).sum(), pl.len().cast(pl.Int64))
            .collect(engine="streaming")
        )
        totals = counts["click"].to_numpy(), counts["len"].to_numpy()
        rates = counts.select("surface", "position", rate=position_rates(*totals))
        return cls(rates, overall_rate(*totals), features)

    def predict(self, rows: pl.DataFrame) -> np.ndarray:
        slots = rows.select("position", _named_surface(rows.schema, self.features))
        found = slots.join(self.rates, slots.columns, "left", maintain_order="left")
        return found["rate"].fill_null(self.overall).to_numpy()

    def predict_outcomes(self, rows: pl.DataFrame, alone: bool = False) -> np.ndarray:
        return self.predict(rows)[:, None, None]


def _named_surface(types: pl.Schema, features: Features) -> pl.Expr:
    return surface_of(types, features).fill_null(NAMELESS).alias("surface")


def score(model: Model, shards: Sequence[Path]) -> pl.DataFrame:
    """The shards' rows, without their features and with each outcome `observed` and `predicted`."""
    return pl.concat(with_predictions(rows, model) for rows in map(read_shard, shards))


def read_shard(shard: Path) -> pl.DataFrame:
    return pl.read_parquet(shard, glob=False)


def with_predictions(rows: pl.DataFrame, model: Model) -> pl.DataFrame:
    """The click's columns are `click` and `predicted`. An outcome that the rows lack has none."""
    surface = _named_surface(rows.schema, model.features).first().over("list_id")
    logged = (name for name in model.outcomes[1:] if name in rows.columns)
    expected = predictions(model, rows).items()
    return rows.select(
        *("list_id", UNIT, surface, "position", "click"),
        *(amount_of(name).alias(observed_column(name)) for name in logged),
        *(pl.Series(predicted_column(name), each, pl.Float64) for name, each in expected),
    ).with_columns(pl.col("predicted").clip(1e-7, 1 - 1e-7))


def by_surface(scored: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The rows of each of the commonest surfaces. Nothing, if there is only one."""
    parts = {name: rows for (name,), rows in scored.group_by("surface", maintain_order=True)}
    commonest = sorted(parts, key=lambda name: (-parts[name].height, name))[:MOST_SURFACES]
    return {name: parts[name] for name in commonest} if len(parts) > 1 else {}


def measure_surface(scored: pl.DataFrame) -> SurfaceMeasures:
    lists = scored["list_id"].n_unique()
    clicks, expected = (float(scored[name].sum()) / lists for name in ("click", "predicted"))
    return SurfaceMeasures(
        lists=lists, observed=clicks, predicted=expected, measures=measure(scored)
    )


def measure(scored: pl.DataFrame) -> Measures:
    """AUC and log loss over items; SeqRMSE and SeqCorr over the lists' sums of clicks."""
    from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error  # slow to import

    clicks, predicted = scored["click"].to_numpy(), scored["predicted"].to_numpy()
    lists = scored.group_by("list_id", maintain_order=True).agg(pl.sum("click", "predicted"))
    sums = lists.select("click", "predicted").to_numpy().T
    varied = np.ptp(sums, axis=1).min() > 1e-9
    return Measures(
        auc=roc_auc_score(clicks, predicted) if 0 < clicks.sum() < len(clicks) else None,
        log_loss=log_loss(clicks, predicted, labels=[False, True]),
        seq_rmse=root_mean_squared_error(*sums),
        seq_corr=np.corrcoef(sums)[0, 1] if varied else None,
    )


def calibration_by_position(scored: pl.DataFrame) -> list[PositionRate]:
    rates = scored.group_by("position").agg(
        rows=pl.len(), observed=pl.mean("click"), predicted=pl.mean("predicted")
    )
    return [PositionRate(**row) for row in rates.sort("position").iter_rows(named=True)]


def check_beats_position(model: Measures, position_only: Measures) -> Check:
    return Check(
        name="beats_position_only",
        passed=model.log_loss < position_only.log_loss,
        detail=f"The evaluator's log loss on held-out lists is {model.log_loss:.4f}, against "
        f"{position_only.log_loss:.4f} for a model that knows only positions.",
    )


def check_calibration(scored: pl.DataFrame) -> Check:
    """Clicks must match predictions overall, and in three bands of equal predicted clicks."""
    ordered = scored.sort("predicted", maintain_order=True)
    band = (3 * pl.col("predicted").cum_sum() / pl.sum("predicted")).floor().clip(0, 2)
    groups = {"held-out lists": scored} | {
        f"the items it rates {name}": ordered.filter(band == i)
        for i, name in enumerate(["lowest", "middling", "highest"])
    }
    checks = [_calibration_of(name, rows) for name, rows in groups.items()]
    return next((check for check in checks if not check.passed), checks[0])


def _calibration_of(name: str, scored: pl.DataFrame) -> Check:
    clicks, predicted = int(scored["click"].sum()), float(scored["predicted"].sum())
    residuals = scored.group_by("unit").agg(pl.sum("click") - pl.sum("predicted"))["click"]
    variance = len(residuals) * np.var(residuals.to_numpy()) if len(residuals) else 0
    error = max(predicted, variance) ** 0.5
    return Check(
        name="calibrated",
        passed=abs(clicks - predicted) <= max(CALIBRATION_TOLERANCE * predicted, 3 * error),
        detail=f"The evaluator predicts {predicted:,.0f} clicks on {name}; they got {clicks:,}.",
    )


def check_no_worse(challenger: pl.DataFrame, champion: pl.DataFrame) -> Check:
    """The challenger loses when its log loss is higher by over a standard error, within limits.

    That is a low bar for holding, because the errors are not alike: a worse model would go live,
    whereas a hold by bad luck ends as soon as other lists are held out.
    """
    likelihood = pl.when("click").then("predicted").otherwise(1 - pl.col("predicted"))
    loss = (-likelihood.log()).alias("predicted")
    change = gain_per_list(champion.with_columns(loss), challenger.with_columns(loss))
    return Check(
        name="no_worse_than_champion",
        passed=change.value <= min(max(LOG_LOSS_TOLERANCE, change.error), MAX_LOG_LOSS_TOLERANCE),
        detail=f"The challenger's log loss differs from the champion's by {change} on "
        f"{challenger['list_id'].n_unique():,} recent lists that neither trained on.",
    )
