"""What a candidate's incoming place says about its relevance.

Where lists are shown as they come in, position and upstream relevance are the same column, and a
network gives the whole fall in clicks to position. It would then take the last candidate to be as
good as the first. So an item that is shown away from its incoming place takes a part of that fall
with it. A prior sets that part, and lists in which items did move correct it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from evalgen.features.arrays import Encoded
from evalgen.models.data_info import DOUBLINGS, PLACES, PRIOR_SPREAD, DataInfo, by_doubling


def first_place(codes: Tensor) -> Tensor:
    """The code of the first place on each one's curve."""
    return codes - codes.remainder(PLACES)


class PlaceEffects(nn.Module):
    """Log-odds by place, in a curve for each page with its upstream score and one without.

    A candidate's `code` names its curve and its place on it.
    """

    prior: Tensor  # [pages, with and without the score, PLACES]
    doubt: Tensor
    falls: Tensor
    doublings: Tensor
    pages: Tensor  # by the list's first slot

    def __init__(self, data_info: DataInfo, members: int) -> None:
        super().__init__()
        side, priors = data_info.encoder.item, data_info.place_priors
        self.unscored = [
            side.span(c).stop - 1 for c in side.numeric if c.name == data_info.sort_key
        ]
        fixed = {
            "prior": np.array([prior.curves() for prior in priors], np.float32),
            "doubt": np.array([prior.doubts() for prior in priors], np.float32),
            "falls": np.array([[prior.falls()] * 2 for prior in priors], np.float32),
            "doublings": by_doubling(np.arange(PLACES)).T.astype(np.float32),
            "pages": data_info.pages,
        }
        for name, values in fixed.items():
            self.register_buffer(name, torch.as_tensor(values), persistent=False)
        self.corrections = nn.Parameter(torch.zeros(members, len(priors), 1, DOUBLINGS))
        self._is_worst_case = False

    @contextmanager
    def worst_case(self) -> Iterator[None]:
        """Read the logs in the way that is least kind to departures from the incoming order."""
        self._is_worst_case = True
        try:
            yield
        finally:
            self._is_worst_case = False

    def codes(self, features: Encoded[Tensor]) -> Tensor:
        """[batch, candidates]"""
        page = self.pages[features.slots[:, :1].clamp(max=len(self.pages) - 1)]
        unscored = ((features.item_numbers[..., flag] > 0).long() for flag in self.unscored)
        codes: Tensor = sum(unscored, 2 * page) * PLACES + features.places.clamp(max=PLACES - 1)
        return codes

    def place_effect(self, codes: Tensor) -> Tensor:
        """Each candidate's log-odds against the first place: [members, batch, candidates]."""
        curves = self.prior + self.corrections @ self.doublings + self._is_worst_case * self.doubt
        found: Tensor = curves.flatten(1).index_select(1, codes.flatten())
        return found.view(-1, *codes.shape)

    def displacement(self, codes: Tensor, slots: Tensor) -> Tensor:
        """For lists [batch, slots]: against the candidate that came in for the same slot.

        Positions that were never logged share a slot, so the usual fall is added for those. On a
        flat page, the first candidate would seem to do best in the last position.
        """
        ranks = torch.arange(codes.shape[1], device=codes.device).clamp(max=PLACES - 1)
        unmoved = first_place(codes) + ranks
        shared = slots == torch.cat([slots[:, :1], slots[:, :-1]], dim=1)
        unlogged = (self.falls.flatten()[unmoved] * shared).cumsum(1)
        return self.place_effect(codes) - self.place_effect(unmoved) + unlogged

    def penalty(self) -> Tensor:
        return self.corrections.square().sum() / (2 * PRIOR_SPREAD**2)
