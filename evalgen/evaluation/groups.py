"""The groups of live traffic that are compared: a trial's arms, and releases with the holdout."""

from collections.abc import Collection
from datetime import datetime, timedelta

import polars as pl

from evalgen.evaluation.sequential import Sample, estimate
from evalgen.schema.live import CONTROL, TREATMENT, Comparison, Look, Trial
from evalgen.settings import Settings

TRIAL_RISK, OTHER_RISK = 0.014, 0.002
"""The chance of ever finding a loss that is not there. One trial and three others make 2%."""
GUARDRAILS_PART = 0.15
"""Of each risk. A loss of clicks is the likelier, so they get the rest."""
HARMLESS_CLICKS, HARMLESS_GUARDRAIL = 0.02, 0.05
SERVING = timedelta(days=2)
"""A release is still watched for this long after its last list."""
LONGEST_LULL, USUAL_LULLS = timedelta(hours=6), 100
"""A time without a click counts as at most this much of a trial's days, or so many usual ones."""
MISSED_CLICKS = 10
"""A lull in which more lists than this were due a click is dead tracking, and does not count."""
TRACKED_EVENTS, TRACKED_WITHIN = 10, timedelta(days=4)
"""A guardrail with so many events of late is arriving, and a trial waits for its next delivery."""


def look_at(
    lists: pl.DataFrame,
    settings: Settings,
    now: datetime,
    live: str | None,
    trial: Trial | None,
    withdrawn: Collection[str] = (),
    since: datetime = datetime.min,
) -> Look:
    """Every comparison of `lists`, as `Tally.lists` gives them. The holdout's begin `since`."""
    lists = lists.with_columns(delivered=_delivered(len(settings.logs.guardrails), now))
    release, held_out = pl.col("release"), pl.col("traffic") == "holdout"
    own = ranked_by_release(settings) & ~release.is_in([*withdrawn])
    lately = lists.filter(pl.col("time") > now - SERVING)
    latest = lately.filter(own)["release"].unique()
    # The holdout is drawn once and for all, so its users' habits are an effect of it.
    as_new = lists.filter(pl.col("time") >= since).with_columns(habit=1.0)
    found = Look(
        time=now,
        release=live,
        serving=sorted(lately["release"].drop_nulls().unique()),
        holdout={
            name: compare(as_new, own & (release == name), held_out, settings, OTHER_RISK)
            for name in sorted({*latest, *filter(None, [live])})
        },
        over_time=compare(as_new, own, held_out, settings, OTHER_RISK),
    )
    if trial is None or live is None:
        return found
    treated, control = (
        (pl.col("trial") == trial.name) & (pl.col("trial_arm") == arm)
        for arm in (TREATMENT, CONTROL)
    )
    alone = whole = compare(lists, treated & (release == live), control, settings, TRIAL_RISK)
    if len(trial.releases) > 1:
        treated &= release.is_in(trial.releases)
        whole = compare(lists, treated, control, settings, OTHER_RISK)
    return found.model_copy(update={"trial": alone, "whole_trial": whole})


def ranked_by_release(settings: Settings) -> pl.Expr:
    """Whether a list is the live release's own choice, and not that of chance or of a test."""
    arms = (
        (pl.col("experiment") == test) & (pl.col("arm") == arm)
        for test, arm in settings.serving.live_arms
    )
    return (
        (pl.col("traffic") == "ranked")
        & pl.col("release").is_not_null()
        & pl.any_horizontal(pl.col("experiment").is_null(), *arms)
    ).fill_null(False)


def compare(
    lists: pl.DataFrame, treated: pl.Expr, control: pl.Expr, settings: Settings, risk: float
) -> Comparison:
    """Over the time in which the treated lists were served. No list is left out for its outcome."""
    columns = ("time", "unit", "surface", "habit", "outcomes", "predicted", "delivered")
    both = lists.lazy().filter(treated | control).select(*columns, treated=treated.fill_null(False))
    times = pl.col("time").filter("treated")
    rows = both.filter(pl.col("time").is_between(times.min(), times.max())).collect()
    if rows.is_empty():
        return Comparison()
    sample = Sample(*(rows[name].to_numpy() for name in ("treated", "unit", "surface", "habit")))
    guardrails = settings.logs.guardrails
    risks = {"click": risk * (1 - GUARDRAILS_PART * bool(guardrails))}
    risks |= {name: risk * GUARDRAILS_PART / len(guardrails) for name in guardrails}
    gains, losses, doubts, harmless = {}, [], [], 0
    for name, outcome in zip(risks, rows["outcomes"].to_numpy().T, strict=True):
        if found := estimate(sample, outcome):
            gains[name] = gain = found.interval(risks[name])
            if name == "click":
                gains[name] = gain.model_copy(update={"low": max(gain.low, -1)})
            good = -1 if name in settings.gate.lower_is_better else 1
            worst, best = sorted([good * gain.low, good * gain.high])
            margin = HARMLESS_CLICKS if name == "click" else HARMLESS_GUARDRAIL
            losses += [name] * (best < 0)
            doubts += [name] * (good * found.gain < -max(found.error, margin / 2))
            harmless += worst > -margin
    return Comparison(
        lists=sample.treated.sum(),
        other_lists=(~sample.treated).sum(),
        clicks=rows["outcomes"].arr.first().sum(),
        days=_days_of_evidence(rows),
        gains=gains,
        losses=losses,
        doubts=doubts,
        harmless=harmless == len(risks),
    )


def _delivered(guardrails: int, now: datetime) -> pl.Expr:
    """Whether a list is no later than the last event of each guardrail that is arriving."""
    time, known = pl.col("time"), [pl.lit(True)]
    for number in range(1, guardrails + 1):
        events = time.filter(pl.col("outcomes").arr.get(number) != 0, time > now - TRACKED_WITHIN)
        known.append((events.len() < TRACKED_EVENTS) | (time <= events.max()))
    return pl.all_horizontal(known)


def _days_of_evidence(rows: pl.DataFrame) -> float:
    """A stopped service, smoke tests, dead tracking and outcomes yet to come add little or none."""
    clicked = (
        rows.sort("time")
        .with_columns(due=pl.col("predicted").fill_null(0).clip(0, 1).cum_sum())
        .filter("delivered", pl.col("outcomes").arr.first() > 0)
        .filter(pl.col("unit").ne_missing(pl.col("unit").shift()))  # A visit's clicks come as one.
    )
    lull = pl.col("time").diff()
    counted = pl.min_horizontal(lull, lull.median() * USUAL_LULLS, pl.lit(LONGEST_LULL))
    total = clicked.select(counted.filter(pl.col("due").diff() <= MISSED_CLICKS).sum()).item()
    return float(total / timedelta(1))
