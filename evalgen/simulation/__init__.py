"""Simulated users whose expected clicks are known exactly."""

from evalgen.simulation.logs import simulate_logs
from evalgen.simulation.populations import POPULATIONS
from evalgen.simulation.truth import true_gain
from evalgen.simulation.upstreams import UPSTREAMS
from evalgen.simulation.world import World

__all__ = ["POPULATIONS", "UPSTREAMS", "World", "simulate_logs", "true_gain"]
