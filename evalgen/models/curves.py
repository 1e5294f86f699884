"""How training went: each measure by step."""

from collections.abc import Mapping, Sequence

import numpy as np

Curves = dict[str, list[tuple[int, float]]]
MOST_POINTS = 100


def curves_of(by_step: Sequence[Mapping[str, float]]) -> Curves:
    """From the measures of steps 1, 2 and so on. A point is the mean since the one before."""
    steps = np.array_split(np.arange(len(by_step)), min(len(by_step), MOST_POINTS))
    stretches = [each.tolist() for each in steps]
    return {
        name: [(s[-1] + 1, float(np.mean([by_step[i][name] for i in s]))) for s in stretches]
        for name in by_step[0]
    }


def thinned(curves: Curves) -> Curves:
    """Evenly spaced points of each curve, with its first and its last."""

    def kept(count: int) -> list[int]:
        return list(np.linspace(0, count - 1, min(count, MOST_POINTS)).round().astype(int))

    return {name: [points[i] for i in kept(len(points))] for name, points in curves.items()}
