"""The live release against the incoming order, on a file of `/rank` bodies.

The evaluator that chose the lists overrates them, so the release check's judge scores them too.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched, count
from pathlib import Path
from typing import NamedTuple

import polars as pl
from safetensors import SafetensorError

import evalgen
from evalgen.datasets.slots import PLACE
from evalgen.errors import EvalgenError
from evalgen.evaluation.forecasting import (
    OVERRATED,
    Totals,
    forecast_change,
    gains_by_reading,
    tested_error,
    widened,
)
from evalgen.evaluation.offline import NAMELESS
from evalgen.features.arrays import Array
from evalgen.features.kinds import KINDS
from evalgen.features.surfaces import MOST_SURFACES
from evalgen.models.evaluator import Evaluator
from evalgen.progress import say
from evalgen.project import Project
from evalgen.ranking.decision import Decision
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.traffic import HELD_OUT, RANKED
from evalgen.releases.forecast import Forecast, SurfaceForecast, model_of
from evalgen.releases.record import Record
from evalgen.releases.request_files import answers
from evalgen.schema.columns import Features
from evalgen.schema.evidence import Change, Changes, Gate
from evalgen.schema.measures import WeightsByMeasure, measures_of
from evalgen.store import damaged_file

BATCH = 200
OTHER_SURFACES = "(other surfaces)"


class Pair(NamedTuple):
    """One request's lists. Both keep to its rules."""

    incoming: Decision
    ranked: Decision


class Tally:
    """The two sides of some requests."""

    def __init__(self, outcomes: Sequence[str]) -> None:
        self.before, self.after, self.changed = Totals(outcomes), Totals(outcomes), 0

    def changes(self, measures: WeightsByMeasure, model: Evaluator, gate: Gate) -> Changes:
        return {
            name: self._change(weights, model, tested_error(gate, name))
            for name, weights in measures.items()
        }

    def _change(self, weights: Mapping[str, float], model: Evaluator, tested: float) -> Change:
        """The interval reaches as far from each reading as the errors allow."""
        judged, own, doubted = gains_by_reading(self.before, self.after, weights)
        error = max(tested * (self.changed / self.after.lists) ** 0.5, OVERRATED * abs(judged))
        change = forecast_change(self.before, self.after, weights, model, error)
        if change.gain is None:
            return change
        below, above = (abs(pick(judged, own, doubted) - judged) for pick in (min, max))
        return widened(change, change.gain.low - below, change.gain.high + above)


def forecast_requests(project: Project, file: Path) -> Forecast:
    release = Record.read(project).live_release
    if release is None:
        raise EvalgenError(
            "No release is live, so there is nothing to forecast. "
            "`evalgen status` says why; `evalgen run` makes one."
        )
    own = model_of(project, release.champion)
    pairs = answers(file, partial(_both_lists, evalgen.load(project.root), count()))
    judge, whole = _judge(project, own), Tally(own.outcomes)
    surfaces: dict[str, Tally] = defaultdict(partial(Tally, own.outcomes))
    for batch in batched(
        (pair for pair in pairs if pair.ranked.ranking.order), BATCH, strict=False
    ):
        by_surface = defaultdict(list)
        for pair in batch:
            name = pair.ranked.task.surface or NAMELESS
            name = name if name in surfaces or len(surfaces) < MOST_SURFACES else OTHER_SURFACES
            by_surface[surfaces[name]].append(pair)
        for tally, same in by_surface.items():
            _add([whole, tally], same, judge, own)
    if not surfaces:
        raise EvalgenError(f"{file} holds no request with a candidate to show.")
    known = measures_of(project.settings.goal, own.outcomes), own, release.champion.gate
    found = Forecast.of(project, release.champion, whole.after.lists, whole.changes(*known))
    each = {
        name: SurfaceForecast(lists=tally.after.lists, outcomes=tally.changes(*known))
        for name, tally in sorted(surfaces.items())
    }
    return found.model_copy(update={"release": release.name, "surfaces": each})


def _both_lists(deployment: Deployment, numbers: Iterator[int], body: bytes) -> Pair:
    list_id = str(next(numbers))  # The caller's own may repeat.
    parse = deployment.parser.request  # Answering may change a request.
    return Pair(*(deployment.answer(parse(body), each, list_id) for each in (HELD_OUT, RANKED)))


def _judge(project: Project, own: Evaluator) -> Evaluator:
    """The latest, if it is intact and takes and gives the same as the release's evaluator."""
    for folder in project.state.glob("judges/[!.]*/"):
        with suppress(EvalgenError, OSError, ValueError, RuntimeError, SafetensorError):
            judge = Evaluator.load(folder)
            fits = judge.features == own.features and {*own.outcomes} <= {*judge.outcomes}
            if fits and not damaged_file(folder):
                return judge
    say("Warning: no judge fits this release, so the evaluator that chose the lists scores them.")
    return own


def _add(tallies: Sequence[Tally], pairs: Sequence[Pair], judge: Evaluator, own: Evaluator) -> None:
    def read(model: Evaluator, rows: pl.DataFrame) -> Array:
        columns = [model.outcomes.index(name) for name in own.outcomes]
        predicted: Array = model.predict_outcomes(rows).mean(axis=1)[:, columns]
        return predicted

    sides = []
    for decisions in zip(*pairs, strict=True):
        rows = _rows(decisions, own.features)
        readings = [read(judge, rows), read(own, rows)]
        with judge.ensemble.places.worst_case():
            sides.append((rows, [*readings, read(judge, rows)]))
    for tally in tallies:
        tally.before.add(*sides[0])
        tally.after.add(*sides[1])
        tally.changed += sum(old.ranking.order != new.ranking.order for old, new in pairs)


def _rows(decisions: Sequence[Decision], features: Features) -> pl.DataFrame:
    """The lists as the logs would hold them, with all that the tables and the catalogue add."""
    rows = []
    for decision in decisions:
        task = decision.task
        stated = {name: value for name, value in task.context.items() if value is not None}
        of_list = {"list_id": decision.list_id, "surface": task.surface} | stated
        places = {index: place for place, index in enumerate(task.eligible)}
        for position, index in zip(
            task.positions or count(1), decision.ranking.order, strict=False
        ):
            item = task.candidates[index]
            own = {name: item.get(name) for name in ["item_id", *features.item]}
            rows.append(of_list | own | {"position": position, PLACE: places[index]})
    types = dict.fromkeys(["list_id", "user_id", "item_id", "surface"], str)
    types |= {name: KINDS[kind].dtype for name, kind in features.kinds.items()}
    return pl.from_dicts(rows, pl.Schema(types | {"position": int, PLACE: int}))
