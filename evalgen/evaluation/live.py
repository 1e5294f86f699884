"""The live gain: served users against those who keep the incoming order."""

from collections.abc import Collection
from datetime import UTC, datetime

from evalgen.evaluation.arms import (
    ArmStats,
    Difference,
    column_of,
    compare,
    summarise,
    with_outcomes,
)
from evalgen.evaluation.sequential import STRATUM
from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.schema.evidence import LiveGain
from evalgen.schema.live import TRIAL_NAME
from evalgen.schema.measures import label, objective_of
from evalgen.schema.outcomes import Goal
from evalgen.settings import Settings
from evalgen.settings.gate import GateSettings

DAYS = 14
MIN_USERS = 30
CLEAR_P_VALUE = 0.003
"""Stricter than usual, because the question is asked again every night. The outcomes share it."""
HOUR = """date_trunc('hour', "timestamp")"""
MOST_TESTED = 0.1
"""Of a day's lists. Beyond it, what tests chose to show would be taken for the release's doing."""


def live_gain(
    db: Database,
    settings: Settings,
    since: datetime | None,
    withdrawn: Collection[str] = (),
    drawn: datetime | None = None,
) -> LiveGain | None:
    """Over the last two weeks of serving, but not before `since`. None with too little traffic.

    The objective per list is that of the releases' own lists. Outcomes per user take in every list,
    those of A/B tests too: a user who joins a test would otherwise seem to have stayed away.
    So would one who changes sides, so these begin when the holdout was last `drawn`.
    Broken days count too, as a harmful release may be what broke them.
    """
    served = f"""FROM lists
        WHERE traffic IS NOT NULL AND "timestamp" >= TIMESTAMP '{since or datetime.min}'"""
    now = f"TIMESTAMP '{datetime.now(UTC):%Y-%m-%d %H:%M:%S}'"
    latest = f"""(SELECT least(max("timestamp"), {now}) {served})"""
    recent = f"""{served} AND "timestamp" > {latest} - INTERVAL {DAYS} DAY"""
    tested = _tested(settings, withdrawn)
    ranking = f"NOT {tested} AND traffic IN ('ranked', 'explore') AND release IS NOT NULL"
    # Both sides must cover the same times: those of ranking, or those of holding users out.
    holdout = f"{recent} AND traffic = 'holdout'"
    own_lists = f"""{recent} AND ({ranking} OR traffic = 'holdout')
        AND {HOUR} IN (SELECT {HOUR} {recent} AND {ranking})"""
    all_lists = f"""{recent} AND "timestamp" >= TIMESTAMP '{drawn or datetime.min}' AND "timestamp"
        BETWEEN (SELECT min("timestamp") {holdout}) AND (SELECT max("timestamp") {holdout})
        AND "timestamp"::DATE IN (SELECT "timestamp"::DATE AS day {recent}
            GROUP BY day HAVING avg({tested}::INT) <= {MOST_TESTED})"""
    weights = _weights(db, settings, own_lists)
    if not (by_list := _sides(db, _levelled(_worth(own_lists, weights)), [])):
        return None
    name, goal = label(objective_of(Goal(objective=weights))), settings.goal
    per_list, per_user = compare(*by_list, settings.gate, []).per_list, None
    others = dict[str, Difference]()
    outcomes = [each for each in ("click", *settings.outcomes) if [each] != [*weights]]
    if by_user := _sides(db, _worth(all_lists, weights), outcomes):
        _, per_user, others = compare(*by_user, settings.gate, outcomes)
    judged = {f"{name} per list": per_list} | ({f"{name} per user": per_user} if per_user else {})
    if weights != goal.objective or _may_catch_up(db, own_lists, weights):
        judged = {}
    judged |= {f"{each} per user": d for each, d in others.items() if each in goal.guardrails}
    gains = {each: found.gain_if_any for each, found in others.items()}
    return LiveGain(
        objective=name,
        per_list=per_list.gain,
        per_user=per_user and per_user.gain,
        guardrails={each: gain for each, gain in gains.items() if each in goal.guardrails},
        outcomes={label(each): g for each, g in gains.items() if each not in goal.guardrails},
        lists=by_list[1].lists,
        holdout_lists=by_list[0].lists,
        clear_losses=[
            f"{what} {found.gain_if_any or 'moved from zero'}"
            for what, found in judged.items()
            if found.is_loss(CLEAR_P_VALUE / len(judged))
        ],
    )


def _weights(db: Database, settings: Settings, lists: str) -> dict[str, float]:
    """The objective's. Clicks stand in, and hold nothing, until the holdout has some of it."""
    weights = settings.goal.objective
    held_out = f"impressions SEMI JOIN ({lists} AND traffic = 'holdout') USING (list_id)"
    wanted = [sql.name(name) for name, weight in weights.items() if weight > 0 and name != "click"]
    arrived = (sql.one(db, f"SELECT sum({name}) FROM {held_out}") for name in wanted)
    return weights if all(arrived) else Goal().objective


def _worth(lists: str, weights: dict[str, float]) -> str:
    """With each list's worth in place of its clicks."""
    names = [name for name in weights if name != "click"]
    if not names:
        return lists
    scale = min(map(abs, weights.values()))
    blended = with_outcomes(lists, names, {name: w / scale for name, w in weights.items()})
    return f"FROM (SELECT * REPLACE ({column_of(len(names))} AS clicks) FROM ({blended}))"


def _may_catch_up(db: Database, lists: str, weights: dict[str, float]) -> bool:
    """Clicks come at once and the rest late, so the rest's lead may yet outweigh lost clicks.

    The watch knows how much is still to come, and withdraws such a release if it does lose.
    """
    late = {name: weight for name, weight in weights.items() if name != "click"}
    if len(late) in (0, len(weights)) or max(late.values()) < 0:
        return False
    sides = _sides(db, _levelled(_worth(lists, late)), [])
    return bool(sides and compare(*sides, GateSettings(), []).per_list.result.effect_size > 0)


def _tested(settings: Settings, withdrawn: Collection[str]) -> str:
    """SQL for whether a list was shown in place of a sound release's, other than to a control.

    A test's arm, a release that lost its trial, shadow mode and the lack of a release do that.
    """
    arms = ", ".join(f"({sql.text(t)}, {sql.text(arm)})" for t, arm in settings.serving.live_arms)
    losers = ", ".join(map(sql.text, withdrawn)) or "NULL"
    in_trial = f"regexp_full_match(experiment, {sql.text(TRIAL_NAME.pattern)})"
    in_test = f"(experiment, arm) NOT IN ({arms})" if arms else "true"
    return f"""coalesce(CASE WHEN {in_trial} THEN release IN ({losers})
        WHEN experiment NOT NULL THEN {in_test}
        ELSE traffic = 'shadow' OR (traffic = 'ranked' AND release IS NULL) END, false)"""


def _levelled(lists: str) -> str:
    """With the ups and downs of time taken out of their clicks.

    The share of users who get a release changes with each trial, so without this a quiet weekend
    would weigh more on one side than on the other.
    """
    stratum = f'(row_number() OVER (ORDER BY "timestamp", list_id) - 1) // {STRATUM}'
    level = "avg(clicks) OVER (PARTITION BY stratum) - avg(clicks) OVER ()"
    return f"""FROM (SELECT * REPLACE (clicks - ({level}) AS clicks)
        FROM (SELECT *, {stratum} AS stratum {lists}))"""


def _sides(db: Database, lists: str, guardrails: list[str]) -> tuple[ArmStats, ArmStats] | None:
    """The holdout and the others, if both are large enough to compare."""
    labelled = f"""SELECT list_id, visitor AS user_id, clicks, 'live' AS experiment,
        if(traffic = 'holdout', 'holdout', 'others') AS arm {lists}"""
    arms = summarise(db, with_outcomes(labelled, guardrails), len(guardrails)).get("live", {})
    if len(arms) < 2 or min(arm.users.count() for arm in arms.values()) < MIN_USERS:
        return None
    return (arms["holdout"], arms["others"]) if arms["holdout"].users.mean("clicks") else None
