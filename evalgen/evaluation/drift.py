"""Live traffic that is no longer what the release learnt from."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from evalgen.evaluation.sequential import ratio_of, user_weights
from evalgen.features.base import Feature
from evalgen.features.encoder import Encoder
from evalgen.features.kinds import Category, Number

RECENT, LATEST_LISTS = timedelta(days=2), 2000
TOLERANCE, CLEAR = 0.2, 3
"""Clicks drift once they are off by more than this share, and by so many standard errors more."""
LEAST_CLICKS = 20
DELIVERY, LEAST_LISTS = timedelta(hours=36), 300
"""By then, a daily export has brought the clicks of so many lists."""
TRICKLE = 0.05
"""Up to this share of the predicted clicks is as good as none."""
LATEST_USERS, LEAST_USERS = 300, 50
STRANGE = 0.5
"""The share of a feature's values that must be strange. Ranking alone shifts a smaller one."""


def outcome_drift(lists: pl.DataFrame, now: datetime) -> str | None:
    """Among the latest of `lists`, as `Tally.lists` gives them, whose clicks should be in."""
    known = lists.filter("settled", pl.col("predicted") > 0, pl.col("time") > now - RECENT)
    latest = known.top_k(LATEST_LISTS, by="time")
    predicted, clicks = latest["predicted"].to_numpy(), latest["outcomes"].arr.first().to_numpy()
    users, user = np.unique(latest["unit"].to_numpy(), return_inverse=True)
    if predicted.sum() < LEAST_CLICKS or len(users) < LEAST_USERS:
        return None
    weight = user_weights(user, predicted)
    observed, expected = (np.bincount(user, weight * each) for each in (clicks, predicted))
    ratio, variance = ratio_of(observed, expected)
    if abs(ratio - 1) < TOLERANCE + CLEAR * max(variance, 1 / expected.sum()) ** 0.5:
        return None
    cause = "click tracking and /feedback" if ratio < 1 else "for bots or for clicks sent twice"
    return (
        f"Users of the latest {len(latest):,} lists clicked {ratio:.0%} as much as was predicted. "
        f"Check {cause}, and whether the page or its users have changed."
    )


def no_clicks(lists: pl.DataFrame, now: datetime) -> str | None:
    """Tracking that never worked gives no list that is known to be settled."""
    due = lists.filter(pl.col("time") < now - DELIVERY)
    clicks = float(lists["outcomes"].arr.first().sum())
    if len(due) < LEAST_LISTS or clicks > TRICKLE * float(due["predicted"].sum()):
        return None
    return (
        f"The {len(lists):,} lists served of late have {clicks:,.0f} clicks, so no release can be "
        "judged and no trial can end. Send clicks to /feedback, or give the lists in your own logs "
        "the `list_id` of the response."
    )


def feature_drift(
    records: Sequence[dict[str, Any]], encoder: Encoder, trusted: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each feature whose values in some decision records are mostly strange, with a sentence."""
    contexts = [[each.get("filled_context", {}) | (each.get("context") or {})] for each in records]
    items = [[each["candidates"][index] for index in each["shown"]] for each in records]
    for group, lists in ((encoder.context, contexts), (encoder.item, items)):
        for feature in group.columns:
            name = feature.name
            if name in encoder.features.kinds and name not in trusted:
                sent = [[row[name] for row in rows if row.get(name) is not None] for rows in lists]
                values = [value for each in sent for value in each]
                if sum(map(bool, sent)) >= LEAST_USERS and (how := _strange(feature, values)):
                    advice = "If that is as it should be, name it in nightly.trusted_features."
                    yield name, f"Of the latest values of {name!r}, {how}. {advice}"


def _strange(feature: Feature, values: list[Any]) -> str | None:
    if isinstance(feature, Number) and all(isinstance(value, int | float) for value in values):
        knots = feature.knots  # The outermost may be outliers, unless they are among the few.
        low, high = (knots[1], knots[-2]) if len(knots) > 20 else (knots[0], knots[-1])
        outside = sum(not low <= value <= high and value not in knots for value in values)
        if (share := outside / len(values)) > STRANGE:
            return f"{share:.0%} are outside {low:g} to {high:g}, where they were in training"
    # A category with a long tail of rare values is mostly unknown at the best of times.
    if isinstance(feature, Category) and len(feature.vocabulary) >= 0.8 * feature.distinct > 0:
        new = [value for value in map(str, values) if value not in feature.index]
        if (share := len(new) / len(values)) > STRANGE:
            return f"{share:.0%} were not seen in training, such as {new[0][:40]!r}"
    return None
