"""Rows, the frame that all parts exchange: one row per shown item, each list's rows together
and in order. This turns them into arrays for a network."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from evalgen.datasets.slots import laid_out, locate, treated
from evalgen.features.arrays import MISSING, Array, Encoded, Per
from evalgen.features.base import Feature
from evalgen.features.encoder import EncodeColumn, Encoder
from evalgen.ranking.ranker import Ranker
from evalgen.schema.outcomes import CLICK

PREDICTED_ROWS = 4096
"""Rows in a batch that is only predicted: few enough to stay in the processor's cache."""
MOST_PADDING = 1000
"""Padding a batch by more rows than this costs more than splitting it in two."""


class EncodedLists(NamedTuple):
    """Lists end to end, without padding."""

    lengths: Array
    starts: Array
    inputs: Encoded[Array]
    """Those that are per list are [lists, ...], and the others [rows, ...]."""

    def by_length(self, lists: Array, most_rows: int = sys.maxsize) -> Iterator[Array]:
        """`lists` in groups of like length, so that a few long ones do not pad all the others."""
        lists = lists[np.argsort(-self.lengths[lists], kind="stable")]
        while len(lists):
            longest = int(self.lengths[lists[0]])
            lengths = self.lengths[lists[: max(1, most_rows // longest)]]
            work = lengths + lengths**2 // 50  # Networks also compare each pair of a list's rows.
            count = (work[0] - work).cumsum().searchsorted(MOST_PADDING, "right")
            yield lists[:count]
            lists = lists[count:]

    def rows_of(self, lists: Array) -> tuple[Array, Array]:
        """Row numbers [batch, slots] of some lists, and which of them are real."""
        slots = np.arange(self.lengths[lists].max())
        real = slots < self.lengths[lists, None]
        return (self.starts[lists, None] + slots) * real, real

    def padded(self, lists: Array, rows: Array, real: Array) -> Encoded[Array]:
        """The contexts of `lists` with the items of `rows`."""
        batch = Encoded(
            (name, values.take(lists if Encoded.per(name) is Per.LIST else rows, axis=0))
            for name, values in self.inputs.items()
        )
        batch.item_codes[~real] = MISSING
        return batch

    def all_padded(self) -> Encoded[Array]:
        every = np.arange(len(self.lengths))
        return self.padded(every, *self.rows_of(every))


def list_lengths(rows: pl.DataFrame) -> Array:
    return rows["list_id"].rle().struct.field("len").to_numpy().astype(np.int64)


def amount_of(outcome: str) -> pl.Expr:
    """One that is not logged did not happen. The bounds keep its square finite in float32."""
    return pl.selectors.by_name(outcome).cast(pl.Float64).fill_nan(0).fill_null(0).clip(-1e18, 1e18)


def labels_of(rows: pl.DataFrame, outcomes: Sequence[str]) -> Array:
    """[rows, outcomes]"""
    return rows.select(*map(amount_of, outcomes)).cast(pl.Float32).to_numpy(order="c")


def encode_lists(rows: pl.DataFrame, encoder: Encoder) -> EncodedLists:
    lengths = list_lengths(rows)
    starts = lengths.cumsum() - lengths
    where = locate(laid_out(rows, encoder.features), encoder)
    implied = where.with_columns(treated(encoder.control)) if encoder.control else where
    firsts = rows[starts].with_columns(implied[name].gather(starts) for name in encoder.implied)
    inputs = encoder.encode_columns(_from_frame(firsts), _from_frame(rows))
    places, slots = (where[name].to_numpy().astype(np.int64) for name in ("place", "slot"))
    return EncodedLists(lengths, starts, inputs.replace(places=places, slots=slots))


def predict_rows(
    rows: pl.DataFrame, encoder: Encoder, model: Callable[[Encoded[Array]], Array], *each: int
) -> Array:
    """[rows, *each], from a `model` that predicts padded lists [batch, slots, *each]."""
    predicted = np.zeros((rows.height, *each), np.float32)
    if rows.is_empty():
        return predicted
    encoded = encode_lists(rows, encoder)
    for lists in encoded.by_length(np.arange(len(encoded.lengths)), PREDICTED_ROWS):
        numbers, real = encoded.rows_of(lists)
        predicted[numbers[real]] = model(encoded.padded(lists, numbers, real))[real]
    return predicted


def predict(rows: pl.DataFrame, ranker: Ranker) -> Array:
    """The click probability of each row under a release."""
    return predict_outcomes(rows, ranker)[:, CLICK]


def predict_outcomes(rows: pl.DataFrame, ranker: Ranker) -> Array:
    """[rows, outcomes], in the order of its manifest's."""
    outcomes = len(ranker.manifest.outcomes)
    return predict_rows(rows, ranker.encoder, ranker.networks.outcomes, outcomes)


def _from_frame(rows: pl.DataFrame) -> EncodeColumn:
    def encode_column(column: Feature) -> Array:
        if column.name not in rows.columns:
            return column.encode([None]).repeat(rows.height, axis=0)
        values = rows[column.name].alias("value")
        if column.dtype is float:
            return column.encode(values.cast(pl.Float64).to_numpy())
        distinct = values.unique().to_frame().with_row_index()  # Each goes through Python once.
        found = values.to_frame().join(distinct, "value", nulls_equal=True, maintain_order="left")
        codes: Array = column.encode(distinct["value"].to_list()).take(found["index"].to_numpy(), 0)
        return codes

    return encode_column
