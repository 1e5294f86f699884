"""An evaluator: an ensemble that predicts a list's clicks, and a funnel for what follows them."""

from functools import partial

import polars as pl
import torch
from torch import Tensor

from evalgen.datasets.rows import predict_rows
from evalgen.features.arrays import Array, Encoded
from evalgen.features.encoder import Encoder
from evalgen.models.cards import EvaluatorCard
from evalgen.models.counts import empty_tables
from evalgen.models.funnel import Funnel
from evalgen.models.hardware import device_of, one_thread
from evalgen.models.layers import SlotEmbedding, real_items
from evalgen.models.network import Observation
from evalgen.models.registry import build_ensemble
from evalgen.models.saving import Model
from evalgen.ranking.decoding import EMPTY
from evalgen.schema.columns import Features
from evalgen.schema.outcomes import CLICK, Weights

LEAST_WORTH = 0.02
"""A click is taken to bring at least this share of the usual, so that its logarithm exists."""


class Evaluator(Model[EvaluatorCard]):
    card_type = EvaluatorCard

    def __init__(self, card: EvaluatorCard) -> None:
        super().__init__(card)
        self.ensemble = build_ensemble(card)
        self.funnel = None
        if card.data_info.stages:
            self.funnel = Funnel(card.data_info, self.members, self.ensemble.view_dim)
        self.counts = empty_tables(self.ensemble)
        self.reach = SlotEmbedding.fixed(card.data_info.reach or [1.0])
        self.eval()

    @property
    def encoder(self) -> Encoder:
        return self.card.data_info.encoder

    @property
    def features(self) -> Features:
        return self.encoder.features

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The click, and those that the logs held enough of."""
        return self.card.data_info.outcomes

    @property
    def members(self) -> int:
        return self.card.settings.members

    @property
    def scrolled_only(self) -> bool:
        return self.card.data_info.reach is not None

    def tensors(self, encoded: Encoded[Array]) -> Encoded[Tensor]:
        """All that its networks take, on their device: the arrays, and their counts."""
        return self.counts.added_to(encoded).map(partial(torch.as_tensor, device=device_of(self)))

    def predict(self, rows: pl.DataFrame, member: int | None = None) -> Array:
        """The click probability of each logged row, by one member or by all."""
        by_member = self.predict_outcomes(rows)[..., CLICK]
        clicks: Array = by_member.mean(axis=1) if member is None else by_member[:, member]
        return clicks

    @one_thread()
    @torch.inference_mode()
    def predict_outcomes(self, rows: pl.DataFrame, alone: bool = False) -> Array:
        """[rows, members, outcomes], as they will stand once all late events have arrived.

        `alone` leaves out list effects: each row is in its own slot, with no other item.
        """

        def predict(encoded: Encoded[Array]) -> Array:
            features = self.tensors(encoded)
            by_member = self.read(self.embed(features), real_items(features), features.slots, alone)
            return by_member.movedim(0, -2).cpu().numpy()

        return predict_rows(rows, self.encoder, predict, self.members, len(self.outcomes))

    def embed(self, features: Encoded[Tensor]) -> Tensor:
        """[members, batch, candidates, dim]: the funnel's rows, and then the ensemble's."""
        rows = self.ensemble.embed(features)
        if self.funnel is None:
            return rows
        design = self.funnel.effects.design(features, self.ensemble.views(features, rows))
        return torch.cat([self.funnel.embed(features, design), rows], dim=-1)

    def read(self, rows: Tensor, real: Tensor, slots: Tensor, alone: bool = False) -> Tensor:
        """[members, batch, slots, outcomes] for rows in list order."""
        later, own = self._parts(rows)
        clicks = (self.ensemble.read_alone if alone else self.ensemble.read)(own, real, slots)
        if self.funnel is None:
            return clicks[..., None]
        return (
            self.funnel.read_alone(later, clicks)
            if alone
            else self.funnel.read(later, clicks, real)
        )

    def evaluate(self, rows: Tensor, order: Tensor, slots: Tensor) -> Tensor:
        """Predictions [batch, lists, slots, outcomes] for proposed lists of embedded candidates.

        Unlike a logged row, a proposed slot may never be scrolled to.
        """
        starts = torch.arange(rows.shape[1], device=rows.device) * rows.shape[2]
        picks = (order.clamp(min=0) + starts[:, None, None]).flatten()
        real = (order != EMPTY).flatten(0, 1)
        listed = rows.flatten(1, 2).index_select(1, picks)
        listed = listed.view(self.members, -1, order.shape[2], rows.shape[3])
        shown = slots[:, None].expand_as(order).flatten(0, 1)
        predicted = self.read(listed, real, shown).mean(0) * real[..., None]
        reach = self.reach.at(slots)[:, None]
        return predicted.view(*order.shape, len(self.outcomes)) * (reach / reach[:, :, :1])

    def observation(
        self, features: Encoded[Tensor], rows: Tensor, wanted: Tensor, weights: Weights
    ) -> Observation:
        """Where other outcomes count, a candidate's relevance includes what its click is worth."""
        ensemble, (later, own) = self.ensemble, self._parts(rows)
        relevance = ensemble.relevance(own, features.slots)
        if self.funnel and any([*weights.values()][1:]):
            # ONNX Runtime's sigmoid is too coarse near 0 to take the logarithm of.
            clicks = (1 / (1 + (-relevance).clamp(max=20).exp())).expand(self.members, -1, -1)
            outcomes = self.funnel.read_alone(later, clicks).mean(0)
            worth = outcomes @ outcomes.new_tensor([*weights.values()])
            relevance = torch.maximum(worth, LEAST_WORTH * clicks[0]).log()
        views = ensemble.place_effect(own), relevance, ensemble.relations(own)
        return Observation(features, wanted, rows, *views)

    def _parts(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.funnel is None:
            return rows, rows
        return rows[..., : self.funnel.dim], rows[..., self.funnel.dim :]
