"""Visits: a simulated user asks the service for a list, and the site reports their clicks."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from evalgen.features.arrays import Array
from evalgen.simulation import World
from evalgen.simulation.world import Requests
from harness.season.site import Site

BY_HOUR = 1 - 0.7 * np.cos((np.arange(24) - 3) * np.pi / 12)
"""Traffic as a multiple of the mean hour's: least at 03:00, and most at 15:00."""


@dataclass
class Visit:
    time: datetime
    request: Requests
    body: dict[str, Any]
    tracked: bool = True
    """Whether its clicks are sent to the service."""
    bot_clicks: Array | None = None
    """For a bot, which of the candidates it clicks if they are shown."""

    response: dict[str, Any] = field(default_factory=dict)
    true_clicks: float = 0
    incoming_clicks: float = 0
    """The true clicks that the incoming order would have had."""
    clicked: Array | None = None
    """The slots that a person clicked, once the request is answered."""
    unsent: list[str] = field(default_factory=list)
    acknowledged_clicks: int = 0

    @property
    def list_id(self) -> str | None:
        return self.response.get("list_id")

    @property
    def order(self) -> Array:
        """The list that was shown, as a batch of one."""
        return np.array([[item["incoming_position"] - 1 for item in self.response["items"]]])


def true_gain(visits: list[Visit]) -> float:
    """Over the incoming order on the same requests. A bot's clicks are worth nothing."""
    people = [visit for visit in visits if visit.bot_clicks is None]
    return sum(v.true_clicks for v in people) / sum(v.incoming_clicks for v in people) - 1


def visits_in(world: World, hour: datetime, count: int, rng: np.random.Generator) -> list[Visit]:
    if not count:
        return []
    requests, seconds = world.requests(count, rng), rng.uniform(0, 3590, count)
    return [
        Visit(hour + timedelta(seconds=seconds[index]), requests.only([index]), body)
        for index, body in enumerate(world.bodies(requests))
    ]


def pay(visit: Visit, site: Site, rng: np.random.Generator) -> None:
    """A user whose request is not answered sees no list, and so clicks nothing."""
    world, incoming = site.world, np.arange(site.world.population.slots)[None]
    site.clock.advance_to(visit.time)
    visit.response = site.post("/rank", visit.body | {"list_id": rng.bytes(8).hex()})
    visit.incoming_clicks = world.expected_clicks(visit.request, incoming).item()
    if not visit.response:
        return
    offered = [candidate["item_id"] for candidate in visit.body["candidates"]]
    order = visit.order
    visit.true_clicks = world.expected_clicks(visit.request, order).item()
    clicked = world.browse(visit.request, order, rng)[0]
    if visit.bot_clicks is None:
        visit.clicked = clicked
    else:
        clicked = visit.bot_clicks[order]
    if visit.tracked:
        visit.unsent = [offered[index] for index in order[clicked]]
        send_clicks(visit, site)


def send_clicks(visit: Visit, site: Site) -> None:
    """Those that the service does not acknowledge are kept, to be sent again."""
    while visit.unsent:
        if not site.post("/feedback", {"list_id": visit.list_id, "item_id": visit.unsent[-1]}):
            return
        visit.unsent.pop()
        visit.acknowledged_clicks += 1
