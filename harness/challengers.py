"""The champion check on simulated scores, for a challenger that is worse by a set share."""

import numpy as np
import polars as pl
from scipy.special import entr, expit

from evalgen.evaluation.offline import check_no_worse
from evalgen.schema.evidence import Check

SLOTS, CHAMPION_EXCESS = 10, 0.01


def trial(lists: int, worse_by: float, rng: np.random.Generator) -> Check:
    odds = rng.normal(-2, 0.9, lists * SLOTS)
    truth, unit = expit(odds), np.arange(lists).repeat(SLOTS)
    rows = pl.DataFrame({"list_id": unit, "unit": unit, "click": rng.random(len(odds)) < truth})
    best_loss, curvature = (entr(truth) + entr(1 - truth)).mean(), (truth * (1 - truth)).mean()

    def scored(excess: float) -> pl.DataFrame:
        noise = np.sqrt(2 * excess * best_loss / curvature)
        return rows.with_columns(predicted=expit(rng.normal(odds, noise)))

    return check_no_worse(scored(CHAMPION_EXCESS + worse_by), scored(CHAMPION_EXCESS))
