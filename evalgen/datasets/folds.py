"""Which member of an evaluator may predict which A/B test.

A model that trained on a test's lists has seen its result. So has one that trained on a rerun
with the same users in the same arms, for it can learn each user's arm from their clicks.

A list is left out by one member, that of its fold test. So a test's *sources* are itself, its
reruns, and the fold tests of all their lists. A member may predict it if it left out them all.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
import scipy

NO_FOLD = -1
MIN_SHARE = 0.3
"""The least share of the training lists that a member must be left with."""
MOST_TIED = 0.95 * (1 - MIN_SHARE)
"""As a share of the window, whose latest lists are not trained on."""
FOLD_TESTS = """(
    SELECT list_id, arg_max(experiment, (NOT is_trial, began, -size, experiment)) AS _fold_test
    FROM assignments JOIN (
        SELECT experiment, coalesce(min("timestamp"), '-infinity') AS began, count(*) AS size
        FROM assignments GROUP BY experiment) USING (experiment)
    GROUP BY list_id)"""
"""SQL for each list's latest test. A long one would tie together all that ran beside it.

Trials come last, as they follow each other without end and would tie any test to all of them.
"""


def rerun_groups(assignments: pl.DataFrame) -> dict[str, str]:
    """For each test, the first of the tests that share its assignment of users.

    `assignments` has a row for each experiment, arm and user_id.
    """
    if assignments.is_empty():
        return {}
    coded = assignments.select(
        "experiment",
        user=pl.col("user_id").rank("dense") - 1,
        arm=pl.struct("experiment", "arm").rank("dense") - 1,
    )
    member = scipy.sparse.csr_array((np.ones(len(coded)), coded.select("user", "arm").to_numpy().T))
    shared = (member.T @ member).tocsr()
    arms = coded.group_by("experiment").agg(first=pl.min("arm"), last=pl.max("arm"))
    tests, first, last = arms.sort("experiment").to_dict(as_series=False).values()
    linked = np.zeros((len(tests), len(tests)), dtype=bool)
    for i in range(len(tests)):
        with_others = shared[first[i] : last[i] + 1].toarray()
        for j in range(i):
            linked[i, j] = _associated(with_others[:, first[j] : last[j] + 1])
    _, labels = scipy.sparse.csgraph.connected_components(linked, directed=False)
    names: dict[int, str] = {}
    return {test: names.setdefault(label, test) for test, label in zip(tests, labels, strict=True)}


def fold_groups(
    sources: Mapping[str, Iterable[str]], lists: Mapping[str, int], total: int
) -> dict[str, str]:
    """For each test, the first of those that are to share its fold. Sizes are as in `assign_folds`.

    Tests that overlap in turn can tie a whole history together. The smallest ties are made first,
    and one that no member could leave out is not made, which costs only the test that needs it.
    """
    groups = {test: frozenset([test]) for each in sources.values() for test in each}

    def tied(tests: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(groups[test] for test in tests if test in lists))

    def size(tests: Iterable[str]) -> int:
        return sum(lists[test] for test in tied(tests))

    pending = [*sources.values()]
    while pending := sorted((each for each in pending if tied(each)), key=size):
        if size(smallest := pending.pop(0)) <= MOST_TIED * total:
            groups |= dict.fromkeys(group := tied(smallest), group)
    return {test: min(group) for test, group in sorted(groups.items())}


def assign_folds(
    lists: Mapping[str, int], groups: Mapping[str, str], total: int, members: int
) -> dict[str, int]:
    """Spread the tests evenly over the members, given each test's share of `total` lists."""
    sizes: Counter[str] = Counter()
    for test in sorted(lists):
        sizes[groups.get(test, test)] += lists[test]
    left_out, fold_of = [0] * members, {}
    for group, size in sizes.most_common():
        fold = left_out.index(min(left_out))
        if members > 1 and total - left_out[fold] - size >= MIN_SHARE * total:
            fold_of[group] = fold
            left_out[fold] += size
    return {test: fold_of.get(groups.get(test, test), NO_FOLD) for test in sorted(lists)}


def out_of_fold_member(sources: Iterable[str], folds: Mapping[str, int]) -> int | None:
    """The member that saw none of a test's sources: None if all qualify, NO_FOLD if none does.

    `folds` is what the model was trained with; `sources` may have tests that came later.
    """
    seen = {folds[test] for test in sources if test in folds}
    if not seen:
        return None
    return seen.pop() if len(seen) == 1 else NO_FOLD


def _associated(table: np.ndarray) -> bool:
    """Whether users' arms in one test (rows) tell their arms in another (columns)."""
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return False
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chi2 = ((table - expected) ** 2 / expected).sum()
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    return bool(chi2 / table.sum() > 0.2**2 and scipy.stats.chi2.sf(chi2, freedom) < 1e-6)
