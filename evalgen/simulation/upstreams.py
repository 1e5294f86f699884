"""The rankers that come before evalgen: what they know, and what of it reaches the logs."""

from typing import Literal, NamedTuple


class Upstream(NamedTuple):
    """It scores each candidate by how much the user will like it, with errors in log-odds."""

    noise: float = 0.6
    """An error that is new in every request."""
    bias: float = 1
    """How much of `World.misjudged`, a lasting error about each item, it has."""
    sees_quality: bool = True
    """If not, it knows each user's taste but takes all items to be equally good."""
    intent: float = 0
    """The spread of a part of the liking that only it knows, such as the fit to a query."""
    logs: Literal["score", "rating", None] = "score"
    """Its score, or only one of its inputs, which is an item's rating, or nothing."""
    candidates_per_slot: int = 2


_STRONG = Upstream(noise=0.2, bias=0.5, intent=0.8, logs=None, candidates_per_slot=4)

UPSTREAMS = {
    "noisy": Upstream(),
    "strong": _STRONG,
    "strong_deep": _STRONG._replace(candidates_per_slot=10),
    "strong_scored": _STRONG._replace(logs="score"),
    "strong_rated": _STRONG._replace(logs="rating", candidates_per_slot=6),
    "blind": _STRONG._replace(sees_quality=False, bias=0, intent=0.4),
}
