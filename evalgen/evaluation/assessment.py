"""All that is asked of one evaluator: offline measures and checks, and the A/B gate."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from evalgen.datasets.shards import Dataset
from evalgen.evaluation import offline
from evalgen.evaluation.history import History
from evalgen.schema.evidence import Assessment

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
    return Assessment(
        measures=measures,
        position_only=position_only,
        calibration=offline.calibration_by_position(scored),
        checks=[
            offline.check_beats_position(measures, position_only),
            offline.check_calibration(scored),
        ],
        gate=history.gate(model, folds, baseline, model.predict_alone),
        surfaces={
            name: offline.measure_surface(rows) for name, rows in offline.by_surface(scored).items()
        },
    )
