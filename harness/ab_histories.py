"""Simulated A/B histories of users and whole lists, and good and misleading models of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import duckdb
import numpy as np
import polars as pl

from evalgen.datasets.folds import assign_folds, rerun_groups
from evalgen.evaluation.ab import analyse
from evalgen.evaluation.arms import summarise
from evalgen.evaluation.gate import decide, point_of
from evalgen.progress import progress
from evalgen.schema.evidence import ABResults, Gate
from evalgen.settings.gate import GateSettings

TESTS, USERS, LISTS_PER_TEST, MEMBERS = 24, 1500, 4500, 3
SPREAD = 0.035
"""Sets how large the true gains are, so that the true model predicts the tests at about 0.95."""
USERS_DIFFER = 0.35
"""The standard deviation of users' click rates, relative to their mean."""
BY_POSITION = np.cumsum([0, *(0.3 * 0.85 ** np.arange(12))])
"""The clicks that an average user gives an average list, by its length."""


@dataclass
class History:
    """Arrays are [test, list]."""

    rng: np.random.Generator
    user: np.ndarray
    treated: np.ndarray
    appetite: np.ndarray
    """How much the list's user clicks, relative to the average."""
    length: np.ndarray
    effect: np.ndarray
    """The logarithm of what the treatment does to the list's clicks, apart from its length."""
    clicks: np.ndarray

    @cached_property
    def lists(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "list_id": np.arange(self.user.size),
                "user_id": self.user.ravel(),
                "test": np.arange(TESTS).repeat(LISTS_PER_TEST),
                "treated": self.treated.ravel(),
                "clicks": self.clicks.ravel(),
            }
        ).with_columns(
            experiment=pl.col("test").cast(pl.String),
            arm=pl.when("treated").then(pl.lit("treatment")).otherwise(pl.lit("control")),
        )

    @cached_property
    def results(self) -> ABResults:
        with duckdb.connect() as db:
            db.register("lists", self.lists.to_arrow())
            return analyse(summarise(db, "FROM lists"), GateSettings())

    def expected(self, effect: np.ndarray | float) -> np.ndarray:
        return self.appetite * BY_POSITION[self.length] * np.exp(effect)

    def gains(self, predicted: np.ndarray) -> np.ndarray:
        treated, control = (predicted.mean(1, where=arm) for arm in (self.treated, ~self.treated))
        return treated / control - 1

    def gate(self, predicted: np.ndarray, tests: int = TESTS) -> Gate:
        gains, by_position = self.gains(predicted), self.gains(BY_POSITION[self.length])
        points = [
            point_of(arm, gains[test], by_position[test])
            for arm in self.results.arms
            if (test := int(arm.experiment)) < tests
        ]
        return decide(points, self.results.left_out, float(self.clicks.mean()))


def simulate(
    seed: int, share: float, kind: str = "usual", users_differ: float = USERS_DIFFER
) -> History:
    """`share` of the users are treated. A third of the tests also change the lists' length.

    In an `outlier` history one test has a huge effect, in `reruns` each test is run three times
    on the same users, and in `aa` no test changes anything.
    """
    rng = np.random.default_rng([seed, int(100 * share), *kind.encode()])
    activity = rng.gamma(2, size=USERS)
    appetite = rng.gamma(users_differ**-2, users_differ**2, USERS)
    user = rng.choice(USERS, (TESTS, LISTS_PER_TEST), p=activity / activity.sum())
    assigned = rng.random((TESTS, USERS)) < share
    effect = rng.normal(0, SPREAD / np.sqrt(share * (1 - share)), TESTS)
    length = np.where(np.arange(TESTS) % 3 == 0, rng.integers(5, 13, TESTS), 10)
    if kind == "outlier":
        effect[0] = 1.2
    elif kind == "reruns":
        assigned, effect, length = (a[::3].repeat(3, axis=0) for a in (assigned, effect, length))
    elif kind == "aa":
        effect[:], length[:] = 0, 10
    treated = np.take_along_axis(assigned, user, axis=1)
    lengths, effects = np.where(treated, length[:, None], 10), treated * effect[:, None]
    clicks = rng.poisson(appetite[user] * BY_POSITION[lengths] * np.exp(effects))
    # A rerun's users are in few other tests, which makes their arm easy to tell from their clicks.
    crowd = np.arange(TESTS)[:, None] // 3 % 4 if kind == "reruns" else 0
    return History(rng, user + USERS * crowd, treated, appetite[user], lengths, effects, clicks)


def true(history: History) -> np.ndarray:
    return history.expected(history.effect)


def well_trained(history: History) -> np.ndarray:
    """Sees 85% of each effect, and errs by a third of the effects' spread on each test."""
    spread = history.effect[history.treated].std()
    errors = history.rng.normal(0, spread / 3, (TESTS, 1))
    return history.expected(0.85 * history.effect + history.treated * errors)


def constant(history: History) -> np.ndarray:
    """The same click probability for every item."""
    return history.length * history.clicks.sum() / history.length.sum()


def noise(history: History) -> np.ndarray:
    """Finds effects of the right size, at random."""
    effects = history.effect.mean(1, where=history.treated, keepdims=True)
    return history.expected(history.treated * history.rng.permutation(effects))


def knows_length(history: History) -> np.ndarray:
    lengths = history.length.ravel()
    means = np.bincount(lengths, history.clicks.ravel()) / np.bincount(lengths).clip(1)
    return means[history.length]


def knows_outlier(history: History) -> np.ndarray:
    return history.expected(history.effect * (np.arange(TESTS) == 0)[:, None])


def memorises_users(history: History, grouped: bool = True) -> np.ndarray:
    """Each member learns each user's clicks per list from the tests outside its fold."""
    sizes = dict.fromkeys(map(str, range(TESTS)), LISTS_PER_TEST)
    assignments = history.lists.select("experiment", "arm", "user_id").unique()
    groups = rerun_groups(assignments) if grouped else {}
    by_test = assign_folds(sizes, groups, history.user.size, MEMBERS)
    folds = np.array([by_test[test] for test in sizes])
    usual, predicted = BY_POSITION[history.length], np.zeros(history.user.shape)
    for member in range(MEMBERS):
        seen = folds != member
        clicks, expected = (
            np.bincount(history.user[seen].ravel(), values[seen].ravel(), history.user.max() + 1)
            for values in (history.clicks, usual)
        )
        predicted[~seen] = (usual * ((clicks + 3) / (expected + 3))[history.user])[~seen]
    return predicted


Model = Callable[[History], np.ndarray]
CASES: dict[str, list[tuple[str, Model, int]]] = {
    "usual": [
        ("true model", true, TESTS),
        ("true model, 12 tests", true, 12),
        ("well trained", well_trained, TESTS),
        ("well trained, 12 tests", well_trained, 12),
        ("constant", constant, TESTS),
        ("noise", noise, TESTS),
        ("sign reversed", lambda history: history.expected(-history.effect), TESTS),
        ("five times too large", lambda history: history.expected(5 * history.effect), TESTS),
        ("knows only users", lambda history: history.appetite, TESTS),
        ("knows only list length", knows_length, TESTS),
    ],
    "outlier": [("knows one outlier test", knows_outlier, TESTS)],
    "reruns": [("memorises users on rerun tests", memorises_users, TESTS)],
    "aa": [("true model, A/A tests only", true, TESTS)],
}


def trial(
    histories: int, share: float, users_differ: float = USERS_DIFFER
) -> Iterator[tuple[str, Gate]]:
    for seed in progress(range(histories), f"{share:.0%} treated"):
        for kind, cases in CASES.items():
            history = simulate(seed, share, kind, users_differ)
            for name, model, tests in cases:
                yield name, history.gate(model(history), tests)
