"""The one measure by which lists are compared, in training and in serving."""

import numpy as np

from evalgen.features.arrays import Array
from evalgen.schema.outcomes import Weights


def list_worth(predicted: Array, weights: Weights, margins: Array | float = 0) -> Array:
    """[...], from predictions [..., slots, outcomes] that are zero in empty slots.

    A margin is a share of all that is at stake, so that it favours a list of negative worth too.
    """
    prices = np.array([*weights.values()], np.float32)
    parts = predicted.sum(axis=-2) * prices
    worth: Array = parts.sum(axis=-1) + margins * np.abs(parts).sum(axis=-1)
    return worth
