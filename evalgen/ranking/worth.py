"""The one measure by which lists are compared, in training and in serving."""

import numpy as np

from evalgen.features.arrays import Array
from evalgen.schema.outcomes import Outcomes


def list_worth(predicted: Array, outcomes: Outcomes) -> Array:
    """[...], from predictions [..., slots, outcomes] that are zero in empty slots."""
    weights = np.array([outcome.weight for outcome in outcomes], np.float32)
    worth: Array = (predicted * weights).sum(axis=(-2, -1))
    return worth
