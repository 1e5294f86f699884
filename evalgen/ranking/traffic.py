"""Who gets which order: the standing holdout, the A/B tests, exploration, and everyone else."""

from bisect import bisect
from hashlib import blake2b
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from evalgen.features.arrays import Array
from evalgen.ranking.request import Body
from evalgen.settings.serving import Arm, ServingSettings, today

Traffic = Literal["ranked", "holdout", "explore"]


class Treatment(NamedTuple):
    policy: Arm = Arm()
    traffic: Traffic = "ranked"
    experiment: str | None = None
    arm: str | None = None


RANKED = Treatment()
EXPLORING = Treatment(traffic="explore")
HELD_OUT = Treatment(Arm(order="incoming"), "holdout")


def assign(settings: ServingSettings, user_id: str | None, list_id: str, live: bool) -> Treatment:
    """A user's treatment is the same on every replica. An anonymous list is a user of its own.

    A user is in the holdout, in one test or in neither, and only those in neither explore, so
    an arm's lists are all the arm's own. Both need a `live` release to differ from.
    """
    user = user_id or list_id
    if live and draw("holdout", user) < settings.holdout:
        return HELD_OUT
    if name := _test_of(settings, user):
        arms = settings.tests[name].arms
        labels = sorted(arms)
        *edges, total = accumulate(arms[label].weight for label in labels)
        label = labels[bisect(edges, total * draw(f"arm/{name}", user))]
        return Treatment(arms[label], "ranked", name, label)
    return EXPLORING if live and draw("explore", list_id) < settings.explore else RANKED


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


def _test_of(settings: ServingSettings, user: str) -> str | None:
    """The running test with the best claim, so that ending one moves no user out of another."""
    if not settings.tests:
        return None
    day = today()
    claims = [
        (claim / test.share, name)
        for name, test in settings.tests.items()
        if test.start <= day <= test.end and (claim := draw(f"test/{name}", user)) < test.share
    ]
    return min(claims)[1] if claims else None
