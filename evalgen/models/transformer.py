"""The paper's Transformer: every slot attends to every other."""

from torch import Tensor, nn

from evalgen.models.data_info import DataInfo
from evalgen.models.recurrent import PaperModel
from evalgen.models.registry import register_evaluator, sized

HEADS = 4


class Block(nn.Module):
    """Written out, because torch's own layer freezes the list's length when it is traced."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_dim = width // HEADS
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, slots: Tensor, real: Tensor) -> Tensor:
        weights, values = self.attend(slots, real)
        slots = slots + self.merge((weights @ values).transpose(1, 2).flatten(2))
        fed: Tensor = slots + self.feed(slots)
        return fed

    def attend(self, slots: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Weights [batch, heads, slots, slots], and the values that they mix."""
        heads = self.project(slots).view(slots.shape[0], -1, 3 * HEADS, self.head_dim)
        queries, keys, values = heads.transpose(1, 2).split(HEADS, dim=1)
        affinity = queries @ keys.transpose(2, 3) / self.head_dim**0.5
        return affinity.masked_fill(~real[:, None, None], -1e9).softmax(-1), values


class Transformer(PaperModel):
    looks_ahead = True

    def __init__(self, data_info: DataInfo, width: int) -> None:
        super().__init__(data_info, width)
        self.first, self.second = Block(width), Block(width)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        return self.clicks(self.second(self.first(self._inputs(rows, slots), real), real))

    def attention(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        """The first block's mean over heads: [batch, attending slot, slot attended to]."""
        return self.first.attend(self._inputs(rows, slots), real)[0].mean(1)

    def _inputs(self, rows: Tensor, slots: Tensor) -> Tensor:
        items, user = self.split(rows)
        return (items + user + self.positions.at(slots)).relu()


register_evaluator("transformer", sized(Transformer))
