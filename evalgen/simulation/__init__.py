"""Simulated users whose expected outcomes are known exactly."""

from evalgen.simulation.funnels import Clickbait, Shop
from evalgen.simulation.logs import simulate_logs
from evalgen.simulation.populations import Feed, Grid, PositionOnly, Shelf, Threshold
from evalgen.simulation.truth import true_gain, true_gains
from evalgen.simulation.upstreams import UPSTREAMS
from evalgen.simulation.world import Population, World

POPULATIONS: dict[str, Population] = {
    "feed": Feed(),
    "shelf": Shelf(),
    "position_only": PositionOnly(),
    "threshold": Threshold(),
    "grid": Grid(),
    "shop": Shop(),
    "clickbait": Clickbait(),
}

__all__ = ["POPULATIONS", "UPSTREAMS", "World", "simulate_logs", "true_gain", "true_gains"]
