"""An evaluator: an encoder and an ensemble that predict the clicks of an ordered list."""

import polars as pl
import torch
from torch import Tensor

from evalgen.data.rows import predict_rows
from evalgen.inference.decoding import EMPTY
from evalgen.inference.encoder import Array, Encoded, Encoder
from evalgen.inference.schema import Features
from evalgen.models.blueprint import Blueprint
from evalgen.models.catalogue import build_ensemble
from evalgen.models.hardware import one_thread
from evalgen.models.layers import Positions, real_items, tensors
from evalgen.models.network import Survey
from evalgen.models.saving import Card, Model
from evalgen.settings.training import EvaluatorSettings


class EvaluatorCard(Card):
    blueprint: Blueprint
    settings: EvaluatorSettings


class Evaluator(Model[EvaluatorCard]):
    card_type = EvaluatorCard

    def __init__(self, card: EvaluatorCard) -> None:
        super().__init__(card)
        self.ensemble = build_ensemble(card.blueprint, card.settings)
        self.reach = Positions.fixed(card.blueprint.reach or [1.0])
        self.eval()

    @property
    def encoder(self) -> Encoder:
        return self.card.blueprint.encoder

    @property
    def features(self) -> Features:
        return self.encoder.features

    @property
    def members(self) -> int:
        return self.card.settings.members

    @property
    def scrolled_only(self) -> bool:
        return self.card.blueprint.reach is not None

    def predict(self, rows: pl.DataFrame, member: int | None = None) -> Array:
        """The click probability of each logged row, by one member or by all."""
        by_member = self.predict_by_member(rows)
        return by_member.mean(axis=1) if member is None else by_member[:, member]

    @one_thread()
    @torch.inference_mode()
    def predict_by_member(self, rows: pl.DataFrame) -> Array:
        """[rows, members]"""

        def clicks(encoded: Encoded[Array]) -> Array:
            features = tensors(encoded, self)
            by_member = self.ensemble.read(self.ensemble.embed(features), real_items(features))
            return by_member.movedim(0, -1).cpu().numpy()

        return predict_rows(rows, self.encoder, clicks, self.members)

    def evaluate(self, rows: Tensor, order: Tensor) -> Tensor:
        """Click probabilities of proposed lists [batch, lists, slots] over embedded candidates.

        Unlike a logged row, a proposed slot may never be scrolled to.
        """
        starts = torch.arange(rows.shape[1], device=rows.device) * rows.shape[2]
        picks = (order.clamp(min=0) + starts[:, None, None]).flatten()
        real = (order != EMPTY).flatten(0, 1)
        listed = rows.flatten(1, 2).index_select(1, picks)
        listed = listed.view(self.members, -1, order.shape[2], rows.shape[3])
        clicks = self.ensemble.read(listed, real).mean(0)
        return (clicks * real * self.reach.first(real)[:, 0]).view_as(order)

    def survey(self, features: Encoded[Tensor], rows: Tensor, wanted: Tensor) -> Survey:
        return Survey(
            features, wanted, rows, self.ensemble.appeal(rows), self.ensemble.relations(rows)
        )
