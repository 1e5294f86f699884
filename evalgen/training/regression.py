"""A generalised linear model in which each group of weights sets the width of its own prior.

Purchases are few, and search seeks out every error. So a field that explains no more than chance
would collapses to nothing, and a rare value stays near its field's mean.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from evalgen.features.arrays import Array

LARGE, WHALE = 0.997, 3
"""Against what was expected of it, an amount counts as at most 3 times that quantile of all."""
LEAST_SCALE = 0.3
"""A number that hardly varies in the logs must not get a slope that is wild where it does."""
FIRST_PRECISION, LEAST_PRECISION, MOST_PRECISION = 30, 1, 1e9


class Slope(NamedTuple):
    """Of each row's log-likelihood against its linear predictor."""

    gradient: Array
    curvature: Array


Family = Callable[[Array, Array], Slope]


def binomial(labels: Array, linear: Array) -> Slope:
    chances = expit(linear)
    return Slope(labels - chances, chances * (1 - chances))


def gamma(amounts: Array, linear: Array) -> Slope:
    """For the mean of a positive amount. The curvature is raised where a step would overshoot."""
    ratios = amounts * np.exp(-linear)
    ratios = ratios.clip(max=WHALE * np.quantile(ratios, LARGE, method="lower"))
    dispersion = max(float(np.square(ratios - 1).mean()), 1e-3)
    return Slope((ratios - 1) / dispersion, np.maximum(ratios, 1) / dispersion)


class Regression:
    """Its weights are a bias, one for each number, and one for each cell."""

    def __init__(
        self,
        numbers: Array,
        cells: Array,
        names: list[str],
        fields: list[int],
        labels: Array,
        family: Family,
    ) -> None:
        """Numbers with equal `names` form a group, as do the cells of each of the `fields`."""
        distinct, of_numbers = np.unique(names, return_inverse=True)
        groups = np.append(of_numbers, len(distinct) + np.arange(len(fields)).repeat(fields))
        self.centre, self.scale = numbers.mean(axis=0), numbers.std(axis=0).clip(LEAST_SCALE)
        standard = (numbers - self.centre) / self.scale
        self.dense = np.column_stack([np.ones(len(labels)), standard]).astype(np.float32)
        self.split = self.dense.shape[1]
        starts = np.arange(0, cells.size + 1, cells.shape[1])
        ones, shape = np.ones(cells.size, np.float32), (len(cells), sum(fields))
        self.cells = sparse.csr_array((ones, cells.ravel(), starts), shape)
        self.groups, self.labels, self.family = groups, labels, family
        self.precisions = np.full(groups.max() + 1, float(FIRST_PRECISION))
        self.weights = np.zeros(len(groups) + 1)

    def fit(self, offsets: Array, counts: Array, steps: int, *, tune: bool) -> None:
        """Go on from the present weights. Each row stands for its `counts`, which may be 0.

        To `tune` is to move the priors as well, to those that make the labels most likely.
        """
        for _ in range(steps):
            slope = self.family(self.labels, offsets + self._predict(self.weights))
            determined = self._step(*(part * counts for part in slope))
            if tune:
                sizes = np.bincount(self.groups, self.weights[1:] ** 2)
                likeliest = (np.bincount(self.groups, determined) + 1e-9) / (sizes + 1e-18)
                self.precisions = likeliest.clip(LEAST_PRECISION, MOST_PRECISION)

    def solution(self) -> tuple[float, Array, Array]:
        """The bias, the slopes of the numbers as they were given, and the cells' weights."""
        slopes = self.weights[1 : self.split] / self.scale
        return float(self.weights[0] - slopes @ self.centre), slopes, self.weights[self.split :]

    def _step(self, gradient: Array, curvature: Array) -> Array:
        """One of Newton's. Returns how far the data, and not the prior, determine each weight."""
        prior, split = np.append(1e-3, self.precisions[self.groups]), self.split
        curvature = curvature.astype(np.float32)
        block = self.dense.T @ (self.dense * curvature[:, None])
        inverse = np.linalg.inv(block + np.diag(prior[:split]))
        variances = np.append(inverse.diagonal(), 1 / (curvature @ self.cells + prior[split:]))

        def hessian(step: Array) -> Array:
            product: Array = self._gather(curvature * self._predict(step)) + prior * step
            return product

        def precondition(step: Array) -> Array:
            return np.append(inverse @ step[:split], variances[split:] * step[split:])

        system, guess = (LinearOperator((len(prior),) * 2, f) for f in (hessian, precondition))
        uphill = self._gather(gradient) - prior * self.weights
        step, _ = cg(system, uphill, rtol=0.03, maxiter=20, M=guess)
        self.weights += step / max(1, np.quantile(np.abs(self._predict(step)), 0.99) / 2)
        determined: Array = (1 - prior * variances)[1:].clip(0)
        return determined

    def _predict(self, weights: Array) -> Array:
        slopes, table = np.split(weights.astype(np.float32), [self.split])
        linear: Array = self.dense @ slopes + self.cells @ table
        return linear

    def _gather(self, by_row: Array) -> Array:
        by_row = by_row.astype(np.float32)
        return np.append(by_row @ self.dense, by_row @ self.cells).astype(np.float64)
