"""The A/B gain that one file of lists would have over another."""

import math
import statistics
from pathlib import Path

import polars as pl

from evalgen.data.files import read_rows
from evalgen.errors import EvalgenError
from evalgen.evaluation.evidence import Gain, Gate
from evalgen.evaluation.offline import gain_per_list, with_predictions
from evalgen.evaluation.selection import CLICKED_ONLY, only_clicked
from evalgen.inference.schema import Strict
from evalgen.models.evaluator import Evaluator
from evalgen.project import Project
from evalgen.releases.record import Record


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
    model = Evaluator.load(project.root / champion.folder / "model")
    sides = [_read(project, model, file) for file in (baseline, proposal)]
    scored = [with_predictions(rows, model) for rows in sides]
    sampled = gain_per_list(*scored)
    margin = 1.96 * math.hypot(sampled.error, _model_error(model, champion.gate, sides))
    before, after = (float(s["predicted"].sum()) / s["list_id"].n_unique() for s in scored)
    value = sampled.value
    return Forecast(
        gain=Gain(value=value, low=max(-1, value - margin), high=value + margin),
        baseline_clicks_per_list=before,
        proposal_clicks_per_list=after,
        validated=champion.validated,
    )


def _read(project: Project, model: Evaluator, file: Path) -> pl.DataFrame:
    settings = project.settings.model_copy(update={"features": model.features})
    rows = read_rows(file, settings, need_click=False, project=project)
    if "click" in rows.columns:
        clicks = rows.group_by("list_id").agg(pl.sum("click"))["click"]
        if only_clicked(int((clicks == 0).sum()), int((clicks == 1).sum())):
            raise EvalgenError(f"No forecast can be made from {file}: {CLICKED_ONLY}.")
    return rows


def _model_error(model: Evaluator, gate: Gate, sides: list[pl.DataFrame]) -> float:
    """The larger of the members' disagreement and the error seen on past tests."""
    gains = [
        gain_per_list(*(with_predictions(rows, model, member) for rows in sides)).value
        for member in range(model.members)
    ]
    return max(statistics.stdev(gains) if len(gains) > 1 else 0, gate.forecast_error or 0)
