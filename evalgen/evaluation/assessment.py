"""All that is asked of one evaluator: offline measures and checks, and the A/B gate."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from evalgen.datasets.shards import Dataset
from evalgen.evaluation import offline
from evalgen.evaluation.history import History
from evalgen.evaluation.outcome_checks import check_outcomes, measure_outcome
from evalgen.schema.evidence import Assessment
from evalgen.schema.measures import needed_by

if TYPE_CHECKING:
    from evalgen.models.evaluator import Evaluator


def assess(
    model: Evaluator, folds: Mapping[str, int], dataset: Dataset, history: History
) -> Assessment:
    """`folds` are those that the model was trained with."""
    baseline = offline.PositionBaseline.fit(dataset.train, model.features)
    scored = offline.score(model, dataset.gate)
    measures = offline.measure(scored)
    position_only = offline.measure(offline.score(baseline, dataset.gate))
    found, whole = history.findings, partial(offline.predictions, model)
    outcomes = {name: measure_outcome(scored, name) for name in model.outcomes[1:]}
    return Assessment(
        measures=measures,
        position_only=position_only,
        calibration=offline.calibration_by_position(scored),
        checks=[
            offline.check_beats_position(measures, position_only),
            offline.check_calibration(scored),
            *check_outcomes(scored, [name for name in needed_by(found.goal) if name in outcomes]),
        ],
        gate=history.gate(whole, folds, baseline, partial(whole, alone=True)),
        outcomes=outcomes,
        unlearnt=[name for name in found.outcomes if name not in outcomes],
        surfaces={
            name: offline.measure_surface(rows) for name, rows in offline.by_surface(scored).items()
        },
    )
