"""Who gets which order: the holdout, the A/B tests, a trial, exploration, and everyone else."""

from bisect import bisect
from hashlib import blake2b
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.request import Body
from evalgen.schema.live import CONTROL, INCOMING, TREATMENT, Trial
from evalgen.settings.serving import Arm, ServingSettings, today

Traffic = Literal["ranked", "holdout", "explore", "shadow"]


class Treatment(NamedTuple):
    policy: Arm = Arm()
    traffic: Traffic = "ranked"
    experiment: str | None = None
    arm: str | None = None
    trial: str | None = None
    trial_arm: str | None = None
    spared: bool = False
    """Whether the release that a trial is against stands in for the live one."""


AS_SENT = Arm(order="incoming")
RANKED = Treatment()
EXPLORING = Treatment(traffic="explore")
HELD_OUT = Treatment(AS_SENT, "holdout")
SHADOWED = Treatment(AS_SENT, "shadow")


def assign(
    settings: ServingSettings,
    user: str | None,
    list_id: str,
    live: bool,
    trial: Trial | None = None,
) -> Treatment:
    """A user's treatment is the same on every replica. An anonymous list is a user of its own.

    A user is in the holdout, in one test or in neither, and only those in neither explore, so
    an arm's lists are all the arm's own. Both need a `live` release to differ from.
    """
    user = user or list_id
    if live and draw("holdout", user) < settings.holdout:
        treatment = HELD_OUT
    elif name := _test_of(settings, user, live):
        treatment = _in_test(settings, name, user)
    else:
        treatment = EXPLORING if live and draw("explore", list_id) < settings.explore else RANKED
    return _in_trial(settings, trial, user, treatment) if trial else treatment


def draw(purpose: str, key: str) -> float:
    """Uniform on [0, 1), and independent between purposes."""
    digest = blake2b(f"{len(purpose)}:{purpose}:{key}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def preference(arm: Arm, items: list[Body], rng: np.random.Generator) -> Array:
    """How much an order that needs no model wants each item. Ties keep the incoming order."""
    order, depth = list(range(len(items))), arm.depth or len(items)
    head, values = order[:depth], [item.get(arm.by or "") for item in items[:depth]]
    if arm.order == "shuffled":
        rng.shuffle(head)
    elif arm.order == "grouped":
        firsts: dict[Any, int] = {}
        groups = [
            firsts.setdefault(v if isinstance(v, str) else i, i) for i, v in enumerate(values)
        ]
        head.sort(key=groups.__getitem__)
    elif arm.by:
        sign = 1 if arm.order == "ascending" else -1
        head.sort(key=lambda i: sign * v if isinstance(v := values[i], float) else np.inf)
    return -np.argsort(np.array(head + order[depth:], int))


def _test_of(settings: ServingSettings, user: str, live: bool) -> str | None:
    """The running test with the best claim, so that ending one moves no user out of another."""
    if not settings.tests:
        return None
    day = today()
    running = {name: test for name, test in settings.tests.items() if test.start <= day <= test.end}
    shown = any(arm.is_live for test in running.values() for arm in test.arms.values())
    if live and not shown and draw("witness", user) < settings.holdout:
        return None  # The holdout must be left some users of the live release to be compared with.
    claims = [
        (claim / test.share, name)
        for name, test in running.items()
        if (claim := draw(f"test/{name}", user)) < test.share
    ]
    return min(claims)[1] if claims else None


def _in_test(settings: ServingSettings, name: str, user: str) -> Treatment:
    arms = settings.tests[name].arms
    labels = sorted(arms)
    *edges, total = accumulate(arms[label].weight for label in labels)
    label = labels[bisect(edges, total * draw(f"arm/{name}", user))]
    return Treatment(arms[label], "ranked", name, label)


def _in_trial(settings: ServingSettings, trial: Trial, user: str, given: Treatment) -> Treatment:
    """A trial cuts across the tests: it says which release is the live one for this user."""
    if not given.policy.follows_live:
        return given._replace(spared=True)
    lot = draw(trial.name, user)
    spared = lot >= settings.trial
    if spared and trial.with_incoming and lot >= 1 - settings.holdout and not given.experiment:
        return Treatment(AS_SENT, trial=trial.name, trial_arm=INCOMING, spared=True)
    if given.traffic == "explore" and (trial.against or not spared):
        return given._replace(spared=spared)  # A list left to chance speaks for neither release.
    arm = CONTROL if spared else TREATMENT
    return given._replace(traffic="ranked", trial=trial.name, trial_arm=arm, spared=spared)
