"""Which outcomes the logs can teach, and which event each one follows."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.stats import entropy

from evalgen.datasets.rows import amount_of
from evalgen.features.arrays import Array
from evalgen.models.data_info import Stage

LEAST_EVENTS = 20


def fit_stages(rows: pl.LazyFrame, outcomes: Sequence[str]) -> list[Stage]:
    """From the commonest to the rarest. Each follows the earlier event that tells most about it."""
    logged = [name for name in outcomes if name in rows.collect_schema()]
    parts = [(name, sign) for name in logged for sign in (1, -1)]
    if not parts:
        return []
    amounts = [sign * amount_of(name) for name, sign in [("click", 1), *parts]]
    signs = ((amount > 0).alias(str(number)) for number, amount in enumerate(amounts))
    patterns = rows.group_by(signs).len().collect(engine="streaming")
    happened, counts = patterns.drop("len").to_numpy(), patterns["len"].to_numpy().astype(float)
    events, order, stages = counts @ happened, [0], []
    for part in 1 + np.argsort(-events[1:], kind="stable"):
        if events[part] < LEAST_EVENTS:
            break
        doubts = [_doubt(happened[:, part], happened[:, given], counts) for given in order]
        sizes = rows.select(amounts[part].alias("size")).filter(pl.col("size") > 0)
        size = sizes.select(pl.col("size").clip(0, pl.col("size").quantile(0.999, "lower")))
        mean, square = size.select(pl.mean("size"), b=(pl.col("size") ** 2).mean()).collect().row(0)
        name, sign = parts[part - 1]
        stages.append(
            Stage(
                outcome=name,
                sign=sign,
                after=int(np.argmin(doubts)),
                rate=events[part] / counts.sum(),
                size=mean,
                square=square,
            )
        )
        order.append(part)
    return stages


def _doubt(event: Array, given: Array, counts: Array) -> float:
    """The conditional entropy."""
    return float(
        entropy(np.bincount(2 * given + event, counts)) - entropy(np.bincount(given, counts))
    )
