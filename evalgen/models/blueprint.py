"""What a network must know about the logs before it is built."""

from evalgen.inference.encoder import Encoder
from evalgen.inference.schema import Strict


class Blueprint(Strict):
    encoder: Encoder
    rows: int
    """How many shown items there are to train on."""
    click_rates: list[float]
    """By slot, up to the longest logged list."""
    usual_length: int
    even_lengths: bool = False
    """Whether nearly all lists are about that long."""
    scores: list[str] = []
    """Item numbers that change from request to request, as an upstream model's score does."""
    reach: list[float] | None = None
    """For logs that hold only what users scrolled to: the share of users who get to each slot."""

    @property
    def slots(self) -> int:
        return len(self.click_rates)

    @property
    def click_rate(self) -> float:
        usual = self.click_rates[: self.usual_length]
        return min(max(sum(usual) / len(usual), 1e-4), 0.9)
