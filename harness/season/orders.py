"""A shop's orders, which reach the service days after their lists, in batches, and twice."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from harness.season.site import Site
from harness.season.traffic import Visit

OUTCOMES = ("purchase", "revenue")


class Order(NamedTuple):
    due: datetime
    events: list[dict[str, Any]]


@dataclass
class Till:
    pending: list[Order] = field(default_factory=list)
    acknowledged: dict[str, float] = field(default_factory=dict)
    """Revenue by list."""

    def ring_up(self, visit: Visit, site: Site, rng: np.random.Generator) -> None:
        if visit.clicked is None:
            return
        outcomes, [delay] = site.world.convert(visit.request, visit.order, visit.clicked, rng)
        for slot in np.flatnonzero(outcomes.get("purchase", [])):
            item = visit.response["items"][slot]["item_id"]
            ids = {"list_id": visit.list_id, "item_id": item, "event_id": f"order-{visit.list_id}"}
            events = [ids | {"outcome": o, "value": float(outcomes[o][0, slot])} for o in OUTCOMES]
            self.pending.append(Order(visit.time + timedelta(delay), events))

    def send(self, site: Site) -> None:
        """All that is due. What is not acknowledged is kept for the next time."""
        now = site.clock.now
        events = [event for order in self.pending if order.due <= now for event in order.events]
        if events and site.post("/feedback", events):
            site.post("/feedback", events)  # as if the answer had been lost
            self.pending = [order for order in self.pending if order.due > now]
            revenue = (event for event in events if event["outcome"] == "revenue")
            self.acknowledged |= {event["list_id"]: event["value"] for event in revenue}
