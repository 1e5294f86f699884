"""What must hold of a season. Each check is made from outside the product."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import timedelta

import numpy as np

from evalgen.simulation.policies import logging_policy
from evalgen.simulation.world import Requests, World
from harness.season.incidents import Incident, Verdict
from harness.season.site import Channel, Message, Result
from harness.season.traffic import Visit, true_gain

MOST_LOSS, MOST_REVENUE_LOSS = 0.02, 0.01
PATIENCE = timedelta(hours=36)
"""What begins just after a night's run may take the next to find."""
NOTHING = Verdict("-")


def delay(incident: Incident, messages: Iterable[Message], channel: Channel) -> timedelta | None:
    """Until the channel first told of the incident. What it was already saying does not count."""
    told = [m for m in messages if m.channel == channel and re.search(incident.sign, m.text)]
    old = {message.text for message in told if message.time < incident.start}
    delays = (message.time - incident.start for message in told if message.text not in old)
    return min((each for each in delays if each <= PATIENCE), default=None)


def reported(incident: Incident, messages: Sequence[Message]) -> list[Verdict]:
    """By the webhook, `status --check` and `status`. The last alone would wake nobody."""
    if incident.sign is None:
        return [NOTHING] * 3
    webhook, check, status = (
        delay(incident, messages, channel) for channel in ("webhook", "status --check", "status")
    )
    alarmed = webhook is not None or check is not None
    return [
        Verdict(_hours(webhook), alarmed),
        Verdict(_hours(check), alarmed),
        Verdict(_hours(status), status is not None or check is not None),
    ]


def not_trained_on(incident: Incident, nights: Iterable[Set[str]]) -> Verdict:
    """The most lists that it made untrue and that were in one night's shards."""
    if not incident.makes_lists_untrue:
        return NOTHING
    most = max(map(incident.wrongly_trained_on, nights))
    return Verdict(f"{most:,}", passed=not most)


def nothing_lost(visits: Iterable[Visit], stored_clicks: Mapping[str, int]) -> Verdict:
    """Each list that was acknowledged is stored, with just the clicks that were acknowledged."""
    sent = {visit.list_id: visit.acknowledged_clicks for visit in visits if visit.list_id}
    lists = len(sent.keys() - stored_clicks.keys())
    clicks = sum(abs(count - stored_clicks.get(name, 0)) for name, count in sent.items())
    text = f"{lists:,} of {len(sent):,} lists, {clicks:,} of {sum(sent.values()):,} clicks"
    return Verdict(text, passed=bool(sent) and not (lists or clicks))


def no_worse(visits: list[Visit]) -> Verdict:
    gain = true_gain(visits)
    return Verdict(f"{gain:+.1%}", gain >= -MOST_LOSS)


def revenue_holds(visits: Sequence[Visit], world: World) -> Verdict:
    """True revenue against the incoming order's, on the requests of people."""
    people = [visit for visit in visits if visit.clicked is not None]
    requests = Requests(*map(np.concatenate, zip(*(v.request for v in people), strict=True)))
    served, incoming = (
        world.expected_outcomes(requests, order)["revenue"].sum()
        for order in (np.concatenate([v.order for v in people]), logging_policy(world, requests))
    )
    return Verdict(f"{served / incoming - 1:+.1%}", served / incoming - 1 >= -MOST_REVENUE_LOSS)


def orders_add_up(
    visits: Sequence[Visit], acknowledged: Mapping[str, float], stored: Mapping[str, float]
) -> Verdict:
    """Each served list that is in use has just the revenue that was acknowledged."""
    lists = stored.keys() & {visit.list_id for visit in visits}
    wrong = sum(abs(stored[name] - acknowledged.get(name, 0)) > 1e-6 for name in lists)
    orders = len(lists & acknowledged.keys())
    return Verdict(f"{wrong:,} of {orders:,}", passed=bool(orders) and not wrong)


def still_learning(visits: Sequence[Visit], trained_on: Set[str]) -> Verdict:
    """Training on nothing would keep every incident out too."""
    used = sum(visit.list_id in trained_on for visit in visits)
    return Verdict(f"{used:,} of {len(visits):,}", used > 0.9 * len(visits))


def recovered(status: Result, paused: bool) -> Verdict:
    """From the last `status --check`. Paused releases wait for a person, and there is none."""
    if status.code:
        return Verdict(status.lines[-1], passed=False)
    return Verdict("releases are paused" if paused else "passes", not paused)


def _hours(delay: timedelta | None) -> str:
    return "no" if delay is None else f"{delay / timedelta(hours=1):.0f} h"
