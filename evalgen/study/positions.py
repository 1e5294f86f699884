"""How positions bear on each other: in the logged clicks, and in the Transformer's attention."""

import numpy as np
import polars as pl
import torch

from evalgen.datasets.rows import encode_lists, list_lengths
from evalgen.models.evaluator import Evaluator
from evalgen.models.layers import real_items
from evalgen.models.transformer import Transformer
from evalgen.study.results import Positions

ATTENDED_ROWS = 60_000
BATCH_ROWS = 4096


def between_positions(rows: pl.DataFrame, transformer: Evaluator | None) -> Positions:
    """Over the lists of `rows` that have the commonest length."""
    lengths = list_lengths(rows)
    length = int(np.bincount(lengths).argmax())
    rows = rows.filter(pl.Series(lengths.repeat(lengths) == length))
    clicks = rows["click"].to_numpy().reshape(-1, length)
    centred = clicks - clicks.mean(axis=0)
    spread = np.linalg.norm(centred, axis=0)
    with np.errstate(invalid="ignore"):  # A position that is never clicked has no correlation.
        correlation = centred.T @ centred / np.outer(spread, spread)
    return Positions(
        attention=_attention(transformer, rows, length) if transformer else None,
        correlation=np.ma.masked_invalid(correlation).tolist(),
    )


@torch.no_grad()
def _attention(evaluator: Evaluator, rows: pl.DataFrame, length: int) -> list[list[float]]:
    sample = rows.head(ATTENDED_ROWS // length * length)
    total = torch.zeros(length, length)
    for part in sample.iter_slices(BATCH_ROWS // length * length):
        features = evaluator.tensors(encode_lists(part, evaluator.encoder).all_padded())
        for member in evaluator.ensemble.members:
            assert isinstance(member, Transformer)
            total += member.attention(
                member.embed(features), real_items(features), features.slots
            ).sum(0)
    return (total / total.sum(1, keepdim=True)).tolist()
