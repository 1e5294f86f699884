"""The default generator: it points at the next item from tables made once per request."""

import torch
from torch import Tensor, nn

from evalgen.models.layers import real_items, take
from evalgen.models.network import Observation, Plan, Policy, Tables
from evalgen.models.registry import Method, register_generator

HIDDEN = 24
LEARNT_RELATIONS, PAIR_DIM = 2, 8
NEAR_TIE = 0.003
"""Closer relevance counts as better only in part, so that rounding cannot flip a rank."""
SHARPNESS = 4.0
"""Scales the logits, so that the untrained policy is close to a sort by relevance."""


class Pointer(Policy):
    """Scores a candidate by its own standing and by its relations to the items already taken.

    It reads the evaluator's rows and has no id tables of its own, so it learns in few steps. Its
    state holds, for each candidate, the relations to all items taken and to the last one.
    """

    def __init__(self, row_dim: int, stated_relations: int) -> None:
        super().__init__()
        related = stated_relations + 1 + LEARNT_RELATIONS
        self.from_rows = nn.Linear(row_dim, HIDDEN + 2 * LEARNT_RELATIONS * PAIR_DIM)
        self.from_standing = nn.Linear(4 + 3 * stated_relations, HIDDEN)
        self.from_slot = nn.Sequential(nn.Linear(5, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, HIDDEN))
        self.from_taken = nn.Linear(2 * related, HIDDEN, bias=False)
        self.to_score = nn.Linear(HIDDEN, 1, bias=False)
        self.shortcut = nn.Linear(2 * related, 1, bias=False)
        nn.init.zeros_(self.shortcut.weight)

    def plan(self, observation: Observation) -> Plan:
        real, stated = real_items(observation.features).float(), observation.relations
        length = observation.wanted.float().sum(1, keepdim=True)
        # better[batch, i, j]: i has more relevance than j. A contender would make a plain top k.
        gaps = observation.relevance[:, :, None] - observation.relevance[:, None]
        better = (gaps / NEAR_TIE).clamp(0, 1) * real[..., None]
        rank = (better.sum(1) / length).clamp(max=3)
        contends = (4 - 4 * rank).sigmoid() * real
        share = contends / contends.sum(1, keepdim=True)
        lead = observation.relevance - (observation.relevance * share).sum(1, keepdim=True)
        standing = [
            torch.stack([lead, observation.relevance.sigmoid(), rank, contends], dim=-1),
            4 * (stated * share[:, :, None, None]).sum(1),
            4 * (share[:, None, None] @ stated)[:, :, 0],
            4 * (stated * better[..., None]).sum(1) / length[..., None],
        ]
        # Rows may hold codes as well as embeddings; bounding them makes those harmless.
        rows = observation.rows[..., :-1].clamp(-3, 3).permute(1, 2, 0, 3).flatten(2)
        pair_dims = LEARNT_RELATIONS * PAIR_DIM
        own, gives, feels = self.from_rows(rows).split([HIDDEN, pair_dims, pair_dims], dim=-1)
        learnt = [
            give @ feel.transpose(1, 2) / PAIR_DIM
            for give, feel in zip(gives.split(PAIR_DIM, -1), feels.split(PAIR_DIM, -1), strict=True)
        ]
        forgone = stated[..., 0].transpose(1, 2) * contends[..., None]  # A follower now taken.
        pairs = torch.cat([stated, torch.stack([forgone, *learnt], dim=-1)], dim=-1)
        hidden = 0.3 * own + self.from_standing(torch.cat(standing, dim=-1))
        state = torch.zeros_like(pairs[:, :1]).repeat(1, 1, 1, 2)
        tables = (hidden[:, None], SHARPNESS * lead[:, None, :, None], pairs)
        return Plan(tables, self._slots(observation.wanted, length)[:, :, None, None], state)

    def scores(self, tables: Tables, slot: Tensor, state: Tensor) -> Tensor:
        hidden, lead, _ = tables
        mixed = (self.from_taken(state) + (hidden + slot)).relu()
        change: Tensor = self.to_score(mixed) + self.shortcut(state)
        return (lead + SHARPNESS * change).squeeze(-1)

    def advance(self, tables: Tables, slot: Tensor, state: Tensor, taken: Tensor) -> Tensor:
        last = take(tables[-1], taken)
        return torch.cat([state[..., : self.from_taken.in_features // 2] + last, last], dim=-1)

    def _slots(self, wanted: Tensor, length: Tensor) -> Tensor:
        """Smooth functions of the slot, which carry over to lengths that were never logged."""
        number = torch.ones_like(wanted).float().cumsum(1)
        left = (length - number).clamp(min=0) + 1
        parity = number.remainder(2)
        described = [2 * number / length, 2 / number, 2 / left, number.clamp(max=20).log(), parity]
        slots: Tensor = self.from_slot(torch.stack(described, dim=-1) - 1)
        return slots


register_generator(
    "default", lambda card: Pointer(card.row_dim, card.relations), Method.POLICY_GRADIENT
)
