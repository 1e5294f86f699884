"""The groups of live traffic that are compared: a trial's arms, and releases with the holdout."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

import polars as pl

from evalgen.evaluation.allowances import INCOMING_ORDER, Allowance, allowance
from evalgen.evaluation.judging import judge
from evalgen.schema.live import CONTROL, TREATMENT, Comparison, Look, Trial
from evalgen.schema.outcomes import TradeOff
from evalgen.settings import Settings

TRIAL_RISK, OTHER_RISK = 0.014, 0.002
"""The chance of ever finding a loss that is not there. One trial and three others make 2%."""
SERVING = timedelta(days=2)
"""A release is still watched for this long after its last list."""
LONGEST_LULL, USUAL_LULLS = timedelta(hours=6), 100
"""A time without a click counts as at most this much of a trial's days, or so many usual ones."""
MISSED_CLICKS = 10
"""A lull in which more lists than this were due a click is dead tracking, and does not count."""
TRACKED_EVENTS, TRACKED_WITHIN = 10, timedelta(days=4)
"""An outcome with so many events of late is arriving, and a trial waits for its next delivery."""


def look_at(
    lists: pl.DataFrame,
    settings: Settings,
    now: datetime,
    live: str | None,
    trial: Trial | None,
    withdrawn: Collection[str] = (),
    since: datetime = datetime.min,
    trade_offs: Mapping[str, TradeOff] = {},
) -> Look:
    """Every comparison of `lists`, as `Tally.lists` gives them. The holdout's begin `since`.

    `trade_offs` are those of the releases that have one.
    """

    def allowed(releases: Iterable[str], rival: str | None = None) -> Allowance:
        other = trade_offs[rival].chosen if rival and rival in trade_offs else None
        own = map(trade_offs.get, releases)
        return allowance(settings.goal, own, other if rival else INCOMING_ORDER)

    lists = lists.with_columns(delivered=_delivered(settings, now))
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
            name: compare(
                as_new, own & (release == name), held_out, settings, OTHER_RISK, allowed([name])
            )
            for name in sorted({*latest, *filter(None, [live])})
        },
        over_time=compare(as_new, own, held_out, settings, OTHER_RISK, allowed(trade_offs)),
    )
    if trial is None or live is None:
        return found
    treated, control = (
        (pl.col("trial") == trial.name) & (pl.col("trial_arm") == arm)
        for arm in (TREATMENT, CONTROL)
    )
    its_own, of_all = (allowed(each, trial.against) for each in ([live], trial.releases))
    alone = whole = compare(
        lists, treated & (release == live), control, settings, TRIAL_RISK, its_own
    )
    if len(trial.releases) > 1:
        treated &= release.is_in(trial.releases)
        whole = compare(lists, treated, control, settings, OTHER_RISK, of_all)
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
    lists: pl.DataFrame,
    treated: pl.Expr,
    control: pl.Expr,
    settings: Settings,
    risk: float,
    allowed: Allowance,
) -> Comparison:
    """Over the time in which the treated lists were served. No list is left out for its outcome."""
    columns = ("time", "unit", "surface", "habit", "outcomes", "predicted", "expected", "delivered")
    both = lists.lazy().filter(treated | control).select(*columns, treated=treated.fill_null(False))
    times = pl.col("time").filter("treated")
    rows = both.filter(pl.col("time").is_between(times.min(), times.max())).collect()
    if rows.is_empty():
        return Comparison()
    counts = {
        "lists": rows["treated"].sum(),
        "other_lists": (~rows["treated"]).sum(),
        "clicks": int(rows["outcomes"].arr.first().sum()),
        "days": _days_of_evidence(rows),
    }
    return judge(rows, settings, risk, allowed).model_copy(update=counts)


def _delivered(settings: Settings, now: datetime) -> pl.Expr:
    """Whether a list is no later than the last event of each judged outcome that is arriving."""
    time, known, goal = pl.col("time"), [pl.lit(True)], settings.goal
    for number, name in enumerate(settings.outcomes, 1):
        if name not in goal.objective | goal.guardrails:
            continue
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
