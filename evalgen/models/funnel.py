"""What follows a click: the other outcomes, on top of any evaluator network.

Each stage is predicted given the event before it, so a rare outcome takes over all that is known
of the common ones, and learns only how it differs. It has three regressions: its log-odds after
that event, its log-odds without it, and the logarithm of its size.
"""

import torch
from torch import Tensor, nn

from evalgen.features.arrays import Encoded
from evalgen.features.kinds import Number
from evalgen.models.data_info import DataInfo
from evalgen.models.effects import Design, Effects

AFTER, WITHOUT, SIZE, APPEAL = OUTPUTS = range(4)
"""The last is a first estimate of `AFTER`, by which an item's neighbours feel it."""
MOST_RELATED = 3
"""Of the item's numbers and of its categories, the first so many are related across the list."""
POSITION, MOVED = range(2)
"""The first of the `surroundings`."""


class Funnel(nn.Module):
    biases: Tensor  # [members, 1, 1, stages, outputs]
    centres: Tensor  # [stages, surroundings]
    around: Tensor  # [members, 1, 1, stages, outputs, surroundings]
    signs: Tensor  # [stages, outcomes but the click]

    def __init__(self, data_info: DataInfo, members: int, views: int) -> None:
        super().__init__()
        side, self.stages = data_info.encoder.item, data_info.stages
        stages = len(self.stages)
        self.looks_ahead = data_info.reach is None  # Else a list's length gives its outcomes away.
        self.effects = Effects(data_info.encoder, views, (members, stages * len(OUTPUTS)))
        numbers = [column for column in side.numeric if isinstance(column, Number)]
        self.numbers, self.codes = (
            [side.span(column).start for column in columns[:MOST_RELATED]]
            for columns in (numbers, side.categories[1:])
        )
        self.sizes = [stages * len(OUTPUTS), 1, len(self.numbers), len(self.codes)]
        self.dim = sum(self.sizes)
        self.rates = [stage.rate * data_info.usual_length for stage in self.stages]
        surroundings = 3 + (3 + len(self.numbers)) * (1 + len(self.codes))
        shape = (members, 1, 1, stages, len(OUTPUTS))
        self.register_buffer("biases", torch.zeros(shape))
        self.register_buffer("centres", torch.zeros(stages, surroundings))
        self.register_buffer("around", torch.zeros(*shape, surroundings))
        signs = [[s.sign * (s.outcome == o) for o in data_info.outcomes[1:]] for s in self.stages]
        self.register_buffer("signs", torch.tensor(signs).float(), persistent=False)

    def embed(self, features: Encoded[Tensor], design: Design) -> Tensor:
        """Rows [members, batch, candidates, dim]."""
        own = self.effects(design).permute(2, 0, 1, 3)
        places = (features.places.float() + 1).log()[..., None]
        stated = [places]
        stated += [features.item_numbers[..., self.numbers]] if self.numbers else []
        stated += [features.item_codes[..., self.codes].float()] if self.codes else []
        return torch.cat([own, torch.cat(stated, dim=-1).expand(len(self.biases), -1, -1, -1)], -1)

    def read(self, rows: Tensor, clicks: Tensor, real: Tensor) -> Tensor:
        """[members, batch, slots, outcomes] for lists, from the chances of their `clicks`."""
        surroundings = self.surroundings(rows, clicks, real) - self.centres
        linear = self._own(rows) + (surroundings[..., None, :] * self.around).sum(-1)
        return self._outcomes(linear, clicks)

    def read_alone(self, rows: Tensor, clicks: Tensor) -> Tensor:
        """The same for each item by itself, in the usual surroundings."""
        return self._outcomes(self._own(rows), clicks)

    def surroundings(self, rows: Tensor, clicks: Tensor, real: Tensor) -> Tensor:
        """What the list may do to each stage: [members, batch, slots, stages, surroundings].

        Items compete, in the whole list and within a category: by how much of the stage the others
        draw, by how well they would do if clicked, and by their numbers, such as a lower price.
        """
        _, places, numbers, codes = rows[0].split(self.sizes, dim=-1)
        own, filled = self._own(rows), real.float()[:, None]
        appeal = own[..., APPEAL].sigmoid()
        chances = self._chances(clicks, appeal, torch.zeros_like(appeal))
        draw = chances * filled.transpose(1, 2) / own.new_tensor(self.rates)
        position = torch.ones_like(places).cumsum(1).log()
        ahead = position - position.transpose(1, 2)
        others = (ahead != 0 if self.looks_ahead else ahead > 0) * filled
        stated, rivals = [position, places - position], [draw.cumsum(2) - draw]
        for among in (others, *(others * (c[..., None] == c[:, None]) for c in codes.unbind(-1))):
            count = among.sum(-1, keepdim=True)
            stated += [count.log1p(), (among @ numbers - count * numbers) / (count + 1)]
            rivals += [among @ draw, among @ appeal]
        of_stage = torch.stack(rivals, dim=-1).relu().log1p()
        shared = torch.cat(stated, dim=-1)[None, :, :, None].expand(*of_stage.shape[:4], -1)
        return torch.cat([shared, of_stage], dim=-1)

    def fix_appeal(self) -> None:
        """The effects of surroundings can then be fitted without moving the surroundings.

        A user's own weight is left out. All items of a list share it, and it was fitted to that
        list, so it would tell each item its own outcome.
        """
        for weights in (self.effects.table, self.effects.slopes, self.biases):
            by_output = weights.view(-1, len(OUTPUTS))
            by_output[:, APPEAL] = by_output[:, AFTER]
        self.effects.table[: self.effects.context_cells, :, APPEAL :: len(OUTPUTS)] = 0

    def _own(self, rows: Tensor) -> Tensor:
        own = rows[..., : self.sizes[0]]
        return own.view(*own.shape[:3], len(self.stages), len(OUTPUTS)) + self.biases

    def _chances(self, clicks: Tensor, after: Tensor, without: Tensor) -> Tensor:
        """[..., stages]"""
        chances = [clicks]
        for number, stage in enumerate(self.stages):
            before = chances[stage.after]
            chances.append(before * after[..., number] + (1 - before) * without[..., number])
        return torch.stack(chances[1:], dim=-1)

    def _outcomes(self, linear: Tensor, clicks: Tensor) -> Tensor:
        """Even without a click, more comes of a slot that is clicked more."""
        without = (linear[..., WITHOUT] + clicks.logit(1e-6)[..., None]).sigmoid()
        chances = self._chances(clicks, linear[..., AFTER].sigmoid(), without)
        others = (chances * linear[..., SIZE].clamp(max=60).exp()) @ self.signs
        return torch.cat([clicks[..., None], others], dim=-1)
