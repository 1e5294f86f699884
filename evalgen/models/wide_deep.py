"""Wide & Deep, and each half on its own. They score an item with no regard to its neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evalgen.features.arrays import MISSING, Encoded
from evalgen.features.encoder import FeatureGroup
from evalgen.features.kinds import Category
from evalgen.models.crosses import CrossBuckets
from evalgen.models.data_info import DataInfo
from evalgen.models.layers import IdEmbedding, SlotEmbedding, log_odds
from evalgen.models.network import Learning, ListModel
from evalgen.models.recurrent import Descriptors
from evalgen.models.registry import register_evaluator
from evalgen.settings.training import EvaluatorSettings


class Wide(nn.Module):
    """A logistic regression over categories, their crosses, tags and numbers."""

    def __init__(self, data_info: DataInfo, settings: EvaluatorSettings) -> None:
        super().__init__()
        self.keys = CrossBuckets(data_info, settings.crosses)
        self.weights = _zeros(self.keys.buckets)
        self.context = TagsAndNumbers(data_info.encoder.context)
        self.item = TagsAndNumbers(data_info.encoder.item)

    def forward(self, features: Encoded[Tensor]) -> Tensor:
        context = self.context(features.context_codes, features.context_numbers)
        item = self.item(features.item_codes, features.item_numbers)
        categories = self.weights(self.keys(features)).sum(0).transpose(0, 1)
        logits: Tensor = categories + context[:, None] + item
        return logits


class TagsAndNumbers(nn.Module):
    """A weight for each tag and each number of one side."""

    def __init__(self, side: FeatureGroup) -> None:
        super().__init__()
        tags = [column for column in side.coded if not isinstance(column, Category)]
        self.columns = [(side.span(column), len(column.vocabulary) + 1) for column in tags]
        self.tags = nn.ModuleList(_zeros(last_code + 1) for _, last_code in self.columns)
        self.numbers = nn.Linear(sum(column.width for column in side.numeric) + 1, 1, bias=False)
        nn.init.zeros_(self.numbers.weight)

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        logits: Tensor = self.numbers(numbers)
        for (span, last_code), table in zip(self.columns, self.tags, strict=True):
            tags = codes[..., span].long().clamp(max=last_code)
            logits = logits + (table(tags) * (tags != MISSING)[..., None]).sum(-2)
        return logits


class Deep(nn.Module):
    """Three hidden layers over the embeddings of the user and the item."""

    def __init__(self, data_info: DataInfo, settings: EvaluatorSettings) -> None:
        super().__init__()
        width = settings.width
        self.describe = Descriptors(data_info, width)
        self.layers = nn.Sequential(
            nn.ReLU(),
            nn.Linear(width, width // 2),
            nn.ReLU(),
            nn.Linear(width // 2, width // 4),
            nn.ReLU(),
            nn.Linear(width // 4, 1, bias=False),
        )
        # In a narrow layer, negative biases can leave every unit dead from the start.
        self.layers.get_parameter("3.bias").detach().abs_()

    def forward(self, features: Encoded[Tensor]) -> Tensor:
        items, user = self.describe(features)
        logits: Tensor = self.layers(items + user)
        return logits


class WideDeep(ListModel):
    """Adds the log-odds of its halves to those of the position, and trains them jointly."""

    learning = Learning(rate=6e-3, prior=30)  # Its ids have no counts to fall back on.

    def __init__(
        self, data_info: DataInfo, settings: EvaluatorSettings, halves: Sequence[type[Wide | Deep]]
    ) -> None:
        super().__init__()
        self.halves = nn.ModuleList(half(data_info, settings) for half in halves)
        rates = [min(max(rate, 1e-4), 0.9) for rate in data_info.click_rates]
        self.positions = SlotEmbedding.fixed(list(map(log_odds, rates))).requires_grad_()

    def embed(self, features: Encoded[Tensor]) -> Tensor:
        return torch.cat([half(features) for half in self.halves], dim=-1)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor) -> Tensor:
        return (rows.sum(-1) + self.positions.at(slots)[..., 0]).sigmoid()


def _zeros(rows: int) -> IdEmbedding:
    """A weight that no list has trained must add nothing."""
    table = IdEmbedding(rows, 1)
    nn.init.zeros_(table.weight)
    return table


register_evaluator("wide", lambda card: WideDeep(card.data_info, card.settings, [Wide]))
register_evaluator("deep", lambda card: WideDeep(card.data_info, card.settings, [Deep]))
register_evaluator("wide_deep", lambda card: WideDeep(card.data_info, card.settings, [Wide, Deep]))
