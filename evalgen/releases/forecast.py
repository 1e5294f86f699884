"""The A/B gain that one file of lists would have over another."""

import math
import statistics
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from evalgen.datasets.selection import CLICKED_ONLY, only_clicked
from evalgen.errors import EvalgenError
from evalgen.evaluation.offline import UNIT, gain_of_totals
from evalgen.logs.files import forgetting, read_batches
from evalgen.models.evaluator import Evaluator
from evalgen.project import Project
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.record import Record
from evalgen.schema.columns import Strict
from evalgen.schema.evidence import Gain

GROUPS = 2**16
"""Users are totalled in this many groups, which are as independent as they are and bound memory."""


class Forecast(Strict):
    gain: Gain
    baseline_clicks_per_list: float
    proposal_clicks_per_list: float
    validated: bool
    """If so, the interval includes how far the evaluator was off on past A/B tests."""


def forecast(project: Project, baseline: Path, proposal: Path) -> Forecast:
    champion = Record.read(project).champion
    if champion is None:
        raise EvalgenError(
            "No evaluator is promoted, so there is nothing to forecast with. "
            "`evalgen status` says why; `evalgen run` trains one."
        )
    if champion.clicked_only:
        raise EvalgenError(f"No forecast can be made from this project's logs: {CLICKED_ONLY}.")
    model = StoredEvaluator(project.root / champion.folder).model
    sides = [_read(project, model, file) for file in (baseline, proposal)]
    sampled = gain_of_totals(*sides)
    model_error = max(_disagreement(sides, model.members), champion.gate.forecast_error or 0)
    value, margin = sampled.value, 1.96 * math.hypot(sampled.error, model_error)
    before, after = (_per_list(side, "predicted") for side in sides)
    return Forecast(
        gain=Gain(value=value, low=max(-1, value - margin), high=value + margin),
        baseline_clicks_per_list=before,
        proposal_clicks_per_list=after,
        validated=champion.validated,
    )


def totals(batches: Iterable[pl.DataFrame], model: Evaluator) -> pl.DataFrame:
    """For each group of users: its lists, and the clicks that each member and the whole predict."""
    found: list[pl.DataFrame] = []
    for rows in batches:
        by_member = model.predict_by_member(rows).astype(float)
        members = {f"member_{m}": clicks for m, clicks in enumerate(by_member.T)}
        click = pl.col("click") if "click" in rows.columns else pl.lit(False)
        lists = (
            rows.select("list_id", UNIT.hash() % GROUPS, click=click, **members)
            .with_columns(predicted=by_member.mean(axis=1))
            .group_by("list_id", "unit")
            .sum()
        )
        counted = lists.with_columns(
            lists=1, no_click=pl.col("click") == 0, one_click=pl.col("click") == 1
        ).select("unit", pl.exclude("unit", "list_id").cast(pl.Float64))
        found = [pl.concat([*found, counted]).group_by("unit").sum()]
    return found[0]


def _read(project: Project, model: Evaluator, file: Path) -> pl.DataFrame:
    settings = project.settings.model_copy(update={"features": model.features})
    batches = read_batches(file, settings, need_click=False, project=project)
    found = totals((forgetting(rows, project) for rows in batches), model)
    if only_clicked(int(found["no_click"].sum()), int(found["one_click"].sum())):
        raise EvalgenError(f"No forecast can be made from {file}: {CLICKED_ONLY}.")
    return found


def _disagreement(sides: list[pl.DataFrame], members: int) -> float:
    before, after = ([_per_list(side, f"member_{m}") for m in range(members)] for side in sides)
    return statistics.stdev(np.divide(after, before).tolist()) if members > 1 else 0


def _per_list(side: pl.DataFrame, column: str) -> float:
    return float(side[column].sum()) / float(side["lists"].sum())
