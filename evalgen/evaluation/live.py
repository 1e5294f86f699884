"""The live gain: served users against those who keep the incoming order."""

from datetime import UTC, datetime

from evalgen.evaluation.arms import ArmStats, compare, summarise, with_guardrails
from evalgen.logs.sql import Database
from evalgen.schema.evidence import LiveGain
from evalgen.settings import Settings

DAYS = 14
MIN_USERS = 30
CLEAR_P_VALUE = 0.003
"""Stricter than usual, because the question is asked again every night. The outcomes share it."""
RANKING = "experiment IS NULL AND traffic != 'holdout' AND release IS NOT NULL"
HOUR = """date_trunc('hour', "timestamp")"""


def live_gain(db: Database, settings: Settings, since: datetime | None) -> LiveGain | None:
    """Over the last two weeks of serving, but not before `since`. None with too little traffic.

    Clicks per list are those of the release's own lists. Outcomes per user take in every list,
    those of A/B tests too: a user who joins a test would otherwise seem to have stayed away.
    Broken days count too, as a harmful release may be what broke them.
    """
    served = f"""FROM lists
        WHERE traffic IS NOT NULL AND "timestamp" >= TIMESTAMP '{since or datetime.min}'"""
    now = f"TIMESTAMP '{datetime.now(UTC):%Y-%m-%d %H:%M:%S}'"
    latest = f"""(SELECT least(max("timestamp"), {now}) {served})"""
    recent = f"""{served} AND "timestamp" > {latest} - INTERVAL {DAYS} DAY"""
    # Both sides must cover the same times: those of ranking, or those of holding users out.
    holdout = f"{recent} AND traffic = 'holdout'"
    own_lists = f"""{recent} AND ({RANKING} OR traffic = 'holdout')
        AND {HOUR} IN (SELECT {HOUR} {recent} AND {RANKING})"""
    all_lists = f"""{recent} AND "timestamp"
        BETWEEN (SELECT min("timestamp") {holdout}) AND (SELECT max("timestamp") {holdout})"""
    guardrails = settings.logs.guardrails
    by_list, by_user = _sides(db, own_lists, []), _sides(db, all_lists, guardrails)
    if not (by_list and by_user):
        return None
    per_list = compare(*by_list, settings.gate, []).per_list
    _, per_user, guarded = compare(*by_user, settings.gate, guardrails)
    outcomes = {"clicks per list": per_list, "clicks per user": per_user}
    outcomes |= {f"{name} per user": found for name, found in guarded.items()}
    return LiveGain(
        per_list=per_list.gain,
        per_user=per_user.gain,
        guardrails={name: found.gain_if_any for name, found in guarded.items()},
        lists=by_list[1].lists,
        holdout_lists=by_list[0].lists,
        clear_losses=[
            f"{name} {found.gain_if_any or 'moved from zero'}"
            for name, found in outcomes.items()
            if found.is_loss(CLEAR_P_VALUE / len(outcomes))
        ],
    )


def _sides(db: Database, lists: str, guardrails: list[str]) -> tuple[ArmStats, ArmStats] | None:
    """The holdout and the others, if both are large enough to compare."""
    labelled = f"""SELECT list_id, user_id, clicks, 'live' AS experiment,
        if(traffic = 'holdout', 'holdout', 'others') AS arm {lists}"""
    arms = summarise(db, with_guardrails(labelled, guardrails), len(guardrails)).get("live", {})
    if len(arms) < 2 or min(arm.users.count() for arm in arms.values()) < MIN_USERS:
        return None
    return (arms["holdout"], arms["others"]) if arms["holdout"].clicks else None
