"""The A/B gain that one file of lists would have over another."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import polars as pl

from evalgen.datasets.selection import CLICKED_ONLY, only_clicked
from evalgen.errors import EvalgenError
from evalgen.evaluation.forecasting import (
    Totals,
    disagreement,
    forecast_change,
    gains_by_reading,
    tested_error,
)
from evalgen.features.arrays import Array
from evalgen.logs.files import forgetting, read_batches
from evalgen.models.evaluator import Evaluator
from evalgen.project import Project
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.record import Champion, Record
from evalgen.schema.columns import Strict
from evalgen.schema.evidence import Change, Changes, Gain
from evalgen.schema.measures import measures_of


class SurfaceForecast(Strict):
    lists: int
    outcomes: Changes


class Forecast(Strict):
    gain: Gain
    """In clicks."""
    baseline_clicks_per_list: float
    proposal_clicks_per_list: float
    validated: bool
    """If so, the interval includes how far the evaluator was off on past A/B tests."""
    lists: int
    outcomes: Changes
    unlearnt: list[str]
    release: str | None = None
    surfaces: dict[str, SurfaceForecast] = {}

    @classmethod
    def of(cls, project: Project, champion: Champion, lists: int, outcomes: Changes) -> Self:
        clicks = outcomes["click"]
        assert clicks.gain, "a click always has some chance"
        return cls(
            gain=clicks.gain,
            baseline_clicks_per_list=clicks.before,
            proposal_clicks_per_list=clicks.after,
            validated=champion.validated,
            lists=lists,
            outcomes=outcomes,
            unlearnt=[name for name in project.settings.outcomes if name not in outcomes],
        )


def forecast_files(project: Project, baseline: Path, proposal: Path) -> Forecast:
    champion = Record.read(project).champion
    if champion is None:
        raise EvalgenError(
            "No evaluator is promoted, so there is nothing to forecast with. "
            "`evalgen status` says why; `evalgen run` trains one."
        )
    model = model_of(project, champion)
    before, after = (_read(project, model, file) for file in (baseline, proposal))

    def change(measure: str, weights: Mapping[str, float]) -> Change:
        _, *by_member = gains_by_reading(before, after, weights)
        error = max(disagreement(by_member), tested_error(champion.gate, measure))
        return forecast_change(before, after, weights, model, error)

    measures = measures_of(project.settings.goal, model.outcomes)
    outcomes = {name: change(name, weights) for name, weights in measures.items()}
    return Forecast.of(project, champion, after.lists, outcomes)


def model_of(project: Project, champion: Champion) -> Evaluator:
    if champion.clicked_only:
        raise EvalgenError(f"No forecast can be made from this project's logs: {CLICKED_ONLY}.")
    return StoredEvaluator(project.root / champion.folder).model


def by_member(model: Evaluator, rows: pl.DataFrame) -> list[Array]:
    """What the whole ensemble predicts, and then each member."""
    predicted = model.predict_outcomes(rows).astype(float)
    return [predicted.mean(axis=1), *predicted.swapaxes(0, 1)]


def _read(project: Project, model: Evaluator, file: Path) -> Totals:
    settings = project.settings.model_copy(update={"features": model.features})
    totals, no_click, one_click = Totals(model.outcomes), 0, 0
    for batch in read_batches(file, settings, need_click=False, project=project):
        rows = forgetting(batch, project)
        totals.add(rows, by_member(model, rows))
        if "click" in rows.columns:
            clicks = rows.group_by("list_id").agg(pl.sum("click"))["click"]
            no_click += int((clicks == 0).sum())
            one_click += int((clicks == 1).sum())
    if only_clicked(no_click, one_click):
        raise EvalgenError(f"No forecast can be made from {file}: {CLICKED_ONLY}.")
    return totals
