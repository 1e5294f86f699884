"""The paper's MLP, GRNN and Bi-GRNN. The first two never look ahead, so they can also generate."""

import torch
from torch import Tensor, nn

from evalgen.features.arrays import Encoded
from evalgen.models.data_info import DataInfo
from evalgen.models.layers import Embed, SlotEmbedding, log_odds, take
from evalgen.models.network import ListModel, Observation, Plan, Policy, Tables
from evalgen.models.registry import Method, register_evaluator, register_generator, sized


class Descriptors(nn.Module):
    """What all the paper's networks start from: a vector for each item and one for the user."""

    def __init__(self, data_info: DataInfo, width: int) -> None:
        super().__init__()
        self.context, self.item = Embed(data_info.encoder.context), Embed(data_info.encoder.item)
        self.to_user = nn.Linear(self.context.dim, width)
        self.to_item = nn.Linear(self.item.dim, width)

    def forward(self, features: Encoded[Tensor]) -> tuple[Tensor, Tensor]:
        """Items [batch, candidates, dim] and the user [batch, 1, dim]."""
        user = self.to_user(self.context(features.context_codes, features.context_numbers)[0])
        items = self.to_item(self.item(features.item_codes, features.item_numbers)[0])
        return items, user[:, None]


class PaperModel(ListModel):
    """An evaluator over descriptors and positions, with a two-layer click head."""

    def __init__(self, data_info: DataInfo, width: int, head_inputs: int | None = None) -> None:
        super().__init__()
        self.width, self.click_rate = width, data_info.click_rate
        self.describe = Descriptors(data_info, width)
        self.positions = SlotEmbedding(data_info.slots, width)
        click = nn.Linear(width, 1)
        nn.init.constant_(click.bias, log_odds(data_info.click_rate))
        self.head = nn.Sequential(nn.Linear(head_inputs or width, width), nn.ReLU(), click)

    def embed(self, features: Encoded[Tensor]) -> Tensor:
        """Each row is the item's vector and then the user's."""
        items, user = self.describe(features)
        return torch.cat([items, user.expand_as(items)], dim=-1)

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Items [batch, candidates, dim] and the user [batch, 1, dim]."""
        return rows[..., : self.width], rows[:, :1, self.width :]

    def clicks(self, hidden: Tensor) -> Tensor:
        return self.logits(hidden).sigmoid()

    def logits(self, hidden: Tensor) -> Tensor:
        """On two axes, where ONNX Runtime can fuse each layer with its bias and ReLU."""
        logits: Tensor = self.head(hidden.flatten(0, -2))
        return logits.view(hidden.shape[:-1])


class PaperPolicy(PaperModel, Policy):
    """An evaluator used as a generator. Q-learning reuses the network with unbounded scores."""

    def plan(self, observation: Observation) -> Plan:
        items, user = self.describe(observation.features)
        tables = items, observation.place_effect[:, None, :, None]
        return Plan(tables, self.positions.at(observation.features.slots), user.tanh())

    def score(self, hidden: Tensor, place_effect: Tensor) -> Tensor:
        """[batch, lists, candidates]. The paper's networks do not read the incoming place."""
        if self.meaning == "clicks":
            return (self.logits(hidden) + place_effect[..., 0]).sigmoid()
        return self.logits(hidden) + self.click_rate * place_effect[..., 0]


class MLP(PaperPolicy):
    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        items, user = self.split(rows)
        return self.clicks((items + user.tanh() + self.positions.at(slots)).relu())

    def scores(self, tables: Tables, slot: Tensor, state: Tensor) -> Tensor:
        hidden = (tables[0] + state[:, :1] + slot[:, None]).relu()
        return self.score(hidden[:, None], tables[1]).expand(-1, state.shape[1], -1)

    def advance(self, tables: Tables, slot: Tensor, state: Tensor, taken: Tensor) -> Tensor:
        return state


class GRNN(PaperPolicy):
    def __init__(self, data_info: DataInfo, width: int) -> None:
        super().__init__(data_info, width)
        self.gru = nn.GRU(width, width, batch_first=True)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        items, user = self.split(rows)
        return self.clicks(_run(self.gru, (items + self.positions.at(slots)).relu(), user))

    def scores(self, tables: Tables, slot: Tensor, state: Tensor) -> Tensor:
        inputs = (tables[0] + slot[:, None]).relu()
        return self.score(gru_step(self.gru, inputs[:, None], state[:, :, None]), tables[1])

    def advance(self, tables: Tables, slot: Tensor, state: Tensor, taken: Tensor) -> Tensor:
        return gru_step(self.gru, (take(tables[0], taken) + slot[:, None]).relu(), state)


class BiGRNN(PaperModel):
    """Two GRUs, as torch's bidirectional one would start the backward pass in the padding."""

    looks_ahead = True

    def __init__(self, data_info: DataInfo, width: int) -> None:
        super().__init__(data_info, width, head_inputs=2 * width)
        self.down = nn.GRU(width, width, batch_first=True)
        self.up = nn.GRU(width, width, batch_first=True)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        items, user = self.split(rows)
        inputs = (items + self.positions.at(slots)).relu()
        mirror = (real.sum(1, keepdim=True) - real.long().cumsum(1)).clamp(min=0)
        upward = take(_run(self.up, take(inputs, mirror), user), mirror)
        return self.clicks(torch.cat([_run(self.down, inputs, user), upward], dim=-1))


def gru_step(gru: nn.GRU, inputs: Tensor, state: Tensor) -> Tensor:
    """One step that projects each input and each state once, then broadcasts."""
    weights = gru.get_parameter
    x = nn.functional.linear(inputs, weights("weight_ih_l0"), weights("bias_ih_l0"))
    h = nn.functional.linear(state, weights("weight_hh_l0"), weights("bias_hh_l0"))
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = (
        projected.split(gru.hidden_size, dim=-1) for projected in (x, h)
    )
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    after: Tensor = new + (x_keep + h_keep).sigmoid() * (state - new)
    return after


def _run(gru: nn.GRU, inputs: Tensor, user: Tensor) -> Tensor:
    states: Tensor = gru(inputs, user.tanh().transpose(0, 1).contiguous())[0]
    return states


register_evaluator("mlp", sized(MLP))
register_evaluator("grnn", sized(GRNN))
register_evaluator("bigrnn", sized(BiGRNN))
register_generator("mlp_sl", sized(MLP), Method.SUPERVISED)
register_generator("grnn_sl", sized(GRNN), Method.SUPERVISED)
register_generator("grnn_rl", sized(GRNN), Method.Q_LEARNING)
