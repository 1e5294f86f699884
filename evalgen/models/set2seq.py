"""The paper's SetToSeq generator, which sees all candidates but not their order."""

import torch
from torch import Tensor, nn

from evalgen.inference.decoding import Meaning
from evalgen.models.blueprint import Blueprint
from evalgen.models.layers import Positions, real_items, take
from evalgen.models.network import Plan, Policy, Survey, Tables
from evalgen.models.recurrent import Descriptors, gru_step


class SetToSeq(Policy):
    """A GRU starts from the user and the sum of the candidates, and reads each item taken.

    A candidate's worth is the dot product of its projection with the state's.
    """

    meaning: Meaning = "returns"

    def __init__(self, blueprint: Blueprint, width: int) -> None:
        super().__init__()
        self.usual_candidates = 2 * blueprint.usual_length
        self.click_rate = blueprint.click_rate
        self.describe = Descriptors(blueprint, width)
        self.positions = Positions(blueprint.slots, width)
        self.start = nn.Linear(2 * width, width)
        self.gru = nn.GRU(width, width)
        self.to_key, self.to_query = nn.Linear(width, width), nn.Linear(width, width)

    def plan(self, survey: Survey) -> Plan:
        items, user = self.describe(survey.features)
        items = (items + user).relu()
        total = (items * real_items(survey.features)[..., None]).sum(1, keepdim=True)
        state = self.start(torch.cat([user, total / self.usual_candidates], dim=-1)).tanh()
        keys = self.to_key(items) / self.gru.hidden_size**0.5
        tables = items, keys, self.click_rate * survey.standing[:, None, :, None]
        return Plan(tables, self.positions.at(survey.features.slots), state)

    def scores(self, tables: Tables, slot: Tensor, state: Tensor) -> Tensor:
        query: Tensor = self.to_query(state) + slot[:, None]
        return query @ tables[1].transpose(1, 2) + tables[2][..., 0]

    def advance(self, tables: Tables, slot: Tensor, state: Tensor, taken: Tensor) -> Tensor:
        return gru_step(self.gru, take(tables[0], taken) + slot[:, None], state)
