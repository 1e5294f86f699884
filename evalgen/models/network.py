"""The two interfaces that every evaluator network and every generator network fills."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from evalgen.features.arrays import Encoded
from evalgen.models.data_info import DataInfo
from evalgen.models.layers import real_items
from evalgen.models.places import PlaceEffects, first_place
from evalgen.ranking.decoding import Meaning
from evalgen.schema.outcomes import CLICK


class Batch(NamedTuple):
    """Logged lists, padded to the longest."""

    features: Encoded[Tensor]
    labels: Tensor  # [batch, slots, outcomes]
    folds: Tensor  # [batch]
    days: Tensor  # [batch], since 1970; 0 where the logs do not say

    @property
    def clicks(self) -> Tensor:
        return self.labels[..., CLICK]

    def to(self, device: torch.device) -> Batch:
        features, *others = self
        return Batch(features.map(lambda each: each.to(device)), *(o.to(device) for o in others))

    def shares(self, members: int) -> Tensor:
        """[members, batch]: 1 where a member may learn from a list, 0 for its own A/B fold."""
        member = torch.arange(members, device=self.folds.device)[:, None]
        return ((self.folds != member) | (members == 1)).float()


def list_losses(predicted: Tensor, batch: Batch, loss: str) -> Tensor:
    """The loss of each list [..., batch], from click probabilities [..., batch, slots]."""
    real, clicks = real_items(batch.features), batch.clicks.expand_as(predicted)
    if loss == "list_squared":
        return ((predicted - clicks) * real).sum(-1).square()
    measure = functional.mse_loss if loss == "squared" else functional.binary_cross_entropy
    return (measure(predicted, clicks, reduction="none") * real).sum(-1)


def shifted(chances: Tensor, log_odds: Tensor) -> Tensor:
    raised = chances * log_odds.exp()
    return raised / (1 - chances + raised)


class Learning(NamedTuple):
    """What suits a network in training."""

    rate: float
    prior: float = 150
    """The precision of a normal prior on each weight of an id table. Rare ids stay near zero
    under it and common ones are free, which no single rate of weight decay achieves."""


class ListModel(nn.Module):
    """One member of an evaluator: it embeds each candidate once, then reads lists of them."""

    looks_ahead: ClassVar[bool] = False
    """Whether a slot's prediction depends on the slots after it."""
    learning: ClassVar[Learning] = Learning(rate=3e-3)

    def embed(self, features: Encoded[Tensor]) -> Tensor:
        """Rows [batch, candidates, dim], each holding all that `read` needs of a candidate."""
        raise NotImplementedError

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        """Click probabilities [batch, slots] for rows in list order, padded at the end.

        They are for a list in its incoming order. The ensemble allows for items that moved.
        """
        raise NotImplementedError

    def losses(self, batch: Batch, displacement: Tensor, loss: str) -> Tensor:
        features = batch.features
        predicted = self.read(self.embed(features), real_items(features), features.slots)
        return list_losses(shifted(predicted, displacement), batch, loss)


class Ensemble(nn.Module):
    """All members of an evaluator. The methods are `ListModel`'s, with `members` as first axis.

    It allows for items that moved from their incoming place, so each row ends in that place's code.
    """

    view_dim = 1

    def __init__(self, data_info: DataInfo, members: Sequence[ListModel], size: int = 0) -> None:
        """A subclass that runs all members in one network gives their number as `size`."""
        super().__init__()
        self.size = size or len(members)
        self.places = PlaceEffects(data_info, self.size)
        self.members = list(members)
        self.registered = nn.ModuleList(members)

    @property
    def learning(self) -> Learning:
        return self.members[0].learning

    def penalty(self) -> Tensor:
        """What training adds to the loss summed over all lists and members."""
        return self.places.penalty()

    def freeze_for_refining(
        self, batches: Iterable[Batch], add_up: Callable[[Tensor], Tensor]
    ) -> bool:
        """Freeze the parts that overfit first, and say whether others would gain from going on.

        `add_up` sums what is found in the training `batches` over all workers.
        """
        return False

    def embed(self, features: Encoded[Tensor]) -> Tensor:
        rows = torch.stack([member.embed(features) for member in self.members])
        return torch.cat([rows, self.place_codes(features)], dim=-1)

    def place_codes(self, features: Encoded[Tensor]) -> Tensor:
        return self.places.codes(features).float()[None, ..., None].expand(self.size, -1, -1, -1)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        read = [each.read(rows[m, ..., :-1], real, slots) for m, each in enumerate(self.members)]
        return shifted(torch.stack(read), self.places.displacement(rows[0, ..., -1].long(), slots))

    def read_alone(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        """As `read`, with each item as a list of its own."""
        codes = rows[..., -1:]
        unmoved = torch.cat([rows[..., :-1], first_place(codes)], dim=-1).flatten(1, 2)
        clicks = self.read(unmoved[:, :, None], real.reshape(-1, 1), slots.reshape(-1, 1))
        moves = self.places.displacement(codes[0, ..., 0].long(), slots)
        return shifted(clicks.view_as(moves), moves)

    def losses(self, batch: Batch, loss: str) -> Tensor:
        """[members, batch]"""
        moves = self.places.displacement(self.places.codes(batch.features), batch.features.slots)
        return torch.stack(
            [each.losses(batch, moves[m], loss) for m, each in enumerate(self.members)]
        )

    def views(self, features: Encoded[Tensor], rows: Tensor) -> Tensor:
        """What clicks say of each candidate, for later outcomes: [batch, candidates, view_dim]."""
        return (self.relevance(rows, features.slots) - self.place_effect(rows))[..., None]

    def place_effect(self, rows: Tensor) -> Tensor:
        """The log-odds that each candidate's incoming place gives it, [batch, candidates]."""
        return self.places.place_effect(rows[0, ..., -1].long()).mean(0)

    def relevance(self, rows: Tensor, slots: Tensor) -> Tensor:
        """Each candidate's log-odds of a click on its own, [batch, candidates]."""
        first = slots[:, :1].expand_as(rows[0, :, :, 0]).reshape(-1, 1)
        clicks = self.read(rows.flatten(1, 2)[:, :, None], first >= 0, first)
        return clicks.mean(0).view_as(rows[0, :, :, 0]).logit(1e-6)

    def relations(self, rows: Tensor) -> Tensor:
        """What the evaluator can state of each pair: [batch, earlier, later, dim]."""
        return (rows[0, :, :, None, :1] + rows[0, :, None, :, :1]) * 0


Tables = tuple[Tensor, ...]
"""Whatever a generator keeps of the candidates, each [batch, ..., dim] with a fixed `dim`."""


class Plan(NamedTuple):
    """A generator's once-per-request work."""

    tables: Tables
    slots: Tensor  # [batch, slots, ...]
    state: Tensor  # [batch, 1, ...]


class Observation(NamedTuple):
    """What a generator may know of a request."""

    features: Encoded[Tensor]
    wanted: Tensor  # [batch, slots], true for each slot to fill
    rows: Tensor  # the evaluator's, [members, batch, candidates, dim]
    place_effect: Tensor  # the part of its relevance that each candidate owes to its incoming place
    relevance: Tensor
    relations: Tensor


class Policy(nn.Module):
    """A generator network. `slot` is one slot of `Plan.slots`, [batch, ...]."""

    meaning: Meaning
    """Set by the method that it is registered with."""

    def plan(self, observation: Observation) -> Plan:
        raise NotImplementedError

    def scores(self, tables: Tables, slot: Tensor, state: Tensor) -> Tensor:
        """[batch, lists, candidates] for `state` [batch, lists, ...]."""
        raise NotImplementedError

    def advance(self, tables: Tables, slot: Tensor, state: Tensor, taken: Tensor) -> Tensor:
        """The state after `taken` [batch, lists] fills the slot."""
        raise NotImplementedError

    def first_scores(self, plan: Plan) -> Tensor:
        return self.scores(plan.tables, plan.slots[:, 0], plan.state)

    def step(
        self, tables: Tables, filled: Tensor, to_fill: Tensor, state: Tensor, taken: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fill one slot and score the next: the scores and the new state."""
        state = self.advance(tables, filled, state, taken)
        return self.scores(tables, to_fill, state), state

    def replay(self, plan: Plan, order: Tensor) -> Tensor:
        """Scores [batch, lists, slots, candidates] at each slot of the lists in `order`."""
        state = plan.state.expand(-1, order.shape[1], *plan.state.shape[2:])
        scores = []
        for slot, taken in zip(plan.slots.unbind(1), order.clamp(min=0).unbind(2), strict=True):
            scores.append(self.scores(plan.tables, slot, state))
            state = self.advance(plan.tables, slot, state, taken)
        return torch.stack(scores, dim=2)
