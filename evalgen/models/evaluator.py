"""An evaluator: an encoder and an ensemble that predict the outcomes of an ordered list."""

from functools import partial

import polars as pl
import torch
from torch import Tensor

from evalgen.datasets.rows import predict_rows
from evalgen.features.arrays import Array, Encoded
from evalgen.features.encoder import Encoder
from evalgen.models.cards import EvaluatorCard
from evalgen.models.counts import empty_tables
from evalgen.models.hardware import device_of, one_thread
from evalgen.models.layers import SlotEmbedding, real_items
from evalgen.models.network import Observation
from evalgen.models.registry import build_ensemble
from evalgen.models.saving import Model
from evalgen.ranking.decoding import EMPTY
from evalgen.schema.columns import Features
from evalgen.schema.outcomes import CLICK, Outcomes


class Evaluator(Model[EvaluatorCard]):
    card_type = EvaluatorCard

    def __init__(self, card: EvaluatorCard) -> None:
        super().__init__(card)
        self.ensemble = build_ensemble(card)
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
    def outcomes(self) -> Outcomes:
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
        return _of_member(self.predict_by_member(rows), member)

    def predict_alone(self, rows: pl.DataFrame, member: int | None = None) -> Array:
        """The same without list effects: each row in its own slot, with no other item."""
        return _of_member(self.predict_by_member(rows, alone=True), member)

    def predict_by_member(self, rows: pl.DataFrame, alone: bool = False) -> Array:
        """Click probabilities [rows, members]."""
        return self.predict_outcomes(rows, alone)[..., CLICK]

    @one_thread()
    @torch.inference_mode()
    def predict_outcomes(self, rows: pl.DataFrame, alone: bool = False) -> Array:
        """[rows, members, outcomes]"""
        read = self.ensemble.read_alone if alone else self.ensemble.read

        def predict(encoded: Encoded[Array]) -> Array:
            features = self.tensors(encoded)
            by_member = read(self.ensemble.embed(features), real_items(features), features.slots)
            return by_member.movedim(0, -2).cpu().numpy()

        return predict_rows(rows, self.encoder, predict, self.members, len(self.outcomes))

    def evaluate(self, rows: Tensor, order: Tensor, slots: Tensor) -> Tensor:
        """Probabilities [batch, lists, slots, outcomes] for proposed lists of embedded candidates.

        Unlike a logged row, a proposed slot may never be scrolled to.
        """
        starts = torch.arange(rows.shape[1], device=rows.device) * rows.shape[2]
        picks = (order.clamp(min=0) + starts[:, None, None]).flatten()
        real = (order != EMPTY).flatten(0, 1)
        listed = rows.flatten(1, 2).index_select(1, picks)
        listed = listed.view(self.members, -1, order.shape[2], rows.shape[3])
        shown = slots[:, None].expand_as(order).flatten(0, 1)
        predicted = self.ensemble.read(listed, real, shown).mean(0) * real[..., None]
        reach = self.reach.at(slots)[:, None]
        return predicted.view(*order.shape, len(self.outcomes)) * (reach / reach[:, :, :1])

    def observation(self, features: Encoded[Tensor], rows: Tensor, wanted: Tensor) -> Observation:
        ensemble = self.ensemble
        views = ensemble.place_effect(rows), ensemble.relevance(rows, features.slots)
        return Observation(features, wanted, rows, *views, ensemble.relations(rows))


def _of_member(by_member: Array, member: int | None) -> Array:
    return by_member.mean(axis=1) if member is None else by_member[:, member]
