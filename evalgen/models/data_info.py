"""What a network must know about the logs before it is built."""

import math

import numpy as np

from evalgen.features.arrays import Array
from evalgen.features.encoder import Encoder
from evalgen.schema.columns import Strict
from evalgen.settings.gate import CONTROL

DOUBLINGS = 10
PLACES = 2**DOUBLINGS
"""Deeper incoming places count as the last of these."""
PRIOR_SPREAD = 0.2
"""How far a `PlacePrior` may be off, in log-odds for each doubling of the place."""


def by_doubling(places: Array) -> Array:
    """[..., DOUBLINGS]: how much of the way from 1 to 2, from 2 to 4 and so on each has gone."""
    way: Array = (np.log2(places + 1)[..., None] - np.arange(DOUBLINGS)).clip(0, 1)
    return way


class PlacePrior(Strict):
    """What the incoming place is worth on one page, until lists in which items moved say more."""

    logged: list[float] = [0]
    """The log-odds of a click at each rank against the first, as deep as lists are shown."""
    deep_slope: float = 0
    """How they would go on falling, against the logarithm of the rank."""
    share: float = 0
    """The part of the logged fall that is credited to the incoming place, and not to position."""
    deep_share: float = 0
    beyond_score: float = 1
    """The part of that credit which is left once the upstream score is known."""
    doubt: list[float] = [0.0] * DOUBLINGS
    """For each doubling of the place: 1 if no list tells the two apart, and near 0 if many do."""
    unmoved: float = 1
    """The share of items that were shown at their incoming place."""

    def curves(self) -> Array:
        """Log-odds against the first place: [with and without the score, PLACES]."""
        return self._credited(self._shares())

    def doubts(self) -> Array:
        """What to add to the curves if all of the fall that is in doubt is due to the place."""
        doublings = np.log2(np.arange(PLACES).clip(min=1)).astype(int)
        return self._credited((1 - self._shares()) * np.take(self.doubt, doublings))

    def falls(self) -> Array:
        """The whole fall in log-odds from the rank before to each rank."""
        ranks = np.arange(PLACES)
        deep = self.deep_slope * np.log((ranks + 1) / len(self.logged)).clip(min=0)
        falls: Array = np.diff(np.take(self.logged, ranks, mode="clip") - deep, prepend=0)
        return falls

    def _shares(self) -> Array:
        return np.where(np.arange(PLACES) < len(self.logged), self.share, self.deep_share)

    def _credited(self, shares: Array) -> Array:
        return np.outer([self.beyond_score, 1], np.cumsum(shares * self.falls()))


class Stage(Strict):
    """An event that may follow a click: that an outcome is above zero, or that it is below."""

    outcome: str
    sign: int
    after: int
    """The event that it is predicted from: 0 for the click, else a stage counted from 1."""
    rate: float
    """The share of shown items that have it."""
    size: float
    """Its mean amount, and below that of the amount's square."""
    square: float


class DataInfo(Strict):
    encoder: Encoder
    rows: int
    """How many shown items there are to train on."""
    stages: list[Stage] = []
    click_rates: list[float]
    """By slot."""
    usual_length: int
    even_lengths: bool = False
    """Whether nearly all lists are about that long."""
    scores: list[str] = []
    """Item numbers that change from request to request, as an upstream model's score does."""
    reach: list[float] | None = None
    """For logs that hold only what users scrolled to: the share of users who get to each slot."""
    place_priors: list[PlacePrior] = [PlacePrior()]
    """For each surface, that of its first page and that of its later ones."""
    sort_key: str | None = None
    """The item number that comes closest to giving the incoming order."""
    control: str = CONTROL
    """The arm of an A/B test that shows that order."""

    @property
    def outcomes(self) -> tuple[str, ...]:
        return ("click", *dict.fromkeys(stage.outcome for stage in self.stages))

    def usual_amount(self, outcome: str) -> float:
        """For a shown item, whatever its sign."""
        stages = [stage for stage in self.stages if stage.outcome == outcome]
        return sum(stage.rate * stage.size for stage in stages) or self.click_rate

    def learning_error(self, outcome: str, moved: float) -> float:
        """The standard error of its predicted gain, when a share of the clicks go to other items.

        Amounts of unequal size say less than as many events of one size would.
        """
        squares = sum(
            stage.rate * stage.square for stage in self.stages if stage.outcome == outcome
        )
        events = self.rows * self.usual_amount(outcome) ** 2 / (squares or self.click_rate)
        return 2 * math.sqrt(moved / events)

    @property
    def upstream_scores(self) -> list[str]:
        """The `sort_key`, unless it is a property of the item."""
        return [name for name in self.scores if name == self.sort_key]

    @property
    def pages(self) -> Array:
        """For a list that starts at each slot, the number of its `PlacePrior`."""
        pages = [
            2 * number + surface.is_later_page(surface.first_slots(len(surface.positions)))
            for number, surface in enumerate(self.encoder.surfaces)
        ]
        return np.concatenate(pages or [np.zeros(1, int)])

    @property
    def slots(self) -> int:
        return len(self.click_rates)

    @property
    def click_rate(self) -> float:
        usual = self.click_rates[: self.usual_length]
        return min(max(sum(usual) / len(usual), 1e-4), 0.9)
