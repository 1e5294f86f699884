"""The paper's SetToSeq generator, which sees all candidates but not their order."""

import torch
from torch import Tensor, nn

from evalgen.models.data_info import DataInfo
from evalgen.models.layers import SlotEmbedding, real_items, take
from evalgen.models.network import Observation, Plan, Policy, Tables
from evalgen.models.recurrent import Descriptors, gru_step
from evalgen.models.registry import Method, register_generator, sized


class SetToSeq(Policy):
    """A GRU starts from the user and the sum of the candidates, and reads each item taken.

    A candidate's score is the dot product of its projection with the state's.
    """

    def __init__(self, data_info: DataInfo, width: int) -> None:
        super().__init__()
        self.usual_candidates = 2 * data_info.usual_length
        self.click_rate = data_info.click_rate
        self.describe = Descriptors(data_info, width)
        self.positions = SlotEmbedding(data_info.slots, width)
        self.start = nn.Linear(2 * width, width)
        self.gru = nn.GRU(width, width)
        self.to_key, self.to_query = nn.Linear(width, width), nn.Linear(width, width)

    def plan(self, observation: Observation) -> Plan:
        items, user = self.describe(observation.features)
        items = (items + user).relu()
        total = (items * real_items(observation.features)[..., None]).sum(1, keepdim=True)
        state = self.start(torch.cat([user, total / self.usual_candidates], dim=-1)).tanh()
        keys = self.to_key(items) / self.gru.hidden_size**0.5
        tables = items, keys, self.click_rate * observation.place_effect[:, None, :, None]
        return Plan(tables, self.positions.at(observation.features.slots), state)

    def scores(self, tables: Tables, slot: Tensor, state: Tensor) -> Tensor:
        query: Tensor = self.to_query(state) + slot[:, None]
        return query @ tables[1].transpose(1, 2) + tables[2][..., 0]

    def advance(self, tables: Tables, slot: Tensor, state: Tensor, taken: Tensor) -> Tensor:
        return gru_step(self.gru, take(tables[0], taken) + slot[:, None], state)


register_generator("set2seq_rl", sized(SetToSeq), Method.Q_LEARNING)
register_generator("set2seq_rl_logged", sized(SetToSeq), Method.Q_LEARNING_ON_LOGS)
