"""The live gain: ranked traffic against the users who keep the incoming order."""

from datetime import datetime

from evalgen.data.roles import healthy_lists
from evalgen.data.sql import Database
from evalgen.evaluation.ab import PER_LIST, relative_gain, summarise
from evalgen.evaluation.evidence import Health, LiveGain

DAYS = 14
MIN_USERS = 30
CLEAR_P_VALUE = 0.003
"""Stricter than usual, because the question is asked again every night."""


def live_gain(db: Database, health: Health, since: datetime | None) -> LiveGain | None:
    """Over the last two weeks of serving, but not before `since`. None with too little traffic.

    Only the hours in which a release was ranking count, so both sides cover the same times.
    """
    served = f"""
        WITH served AS (
            SELECT *, date_trunc('hour', "timestamp") AS hour FROM {healthy_lists(health)}
            WHERE experiment IS NULL AND (traffic = 'holdout' OR release IS NOT NULL)
                AND "timestamp" >= TIMESTAMP '{since or datetime.min}'
        )
        SELECT list_id, user_id, clicks, 'live' AS experiment,
            if(traffic = 'holdout', 'holdout', 'ranked') AS arm
        FROM served
        WHERE hour IN (SELECT hour FROM served WHERE traffic != 'holdout')
            AND hour > (SELECT max(hour) FROM served) - INTERVAL {DAYS} DAY
        """
    arms = summarise(db, served).get("live", {})
    if len(arms) < 2 or min(arm.users.count() for arm in arms.values()) < MIN_USERS:
        return None
    holdout, ranked = arms["holdout"], arms["ranked"]
    if not holdout.clicks:
        return None
    result = PER_LIST.analyze_aggregates(holdout.users, ranked.users)
    return LiveGain(
        per_list=relative_gain(result),
        lists=ranked.lists,
        holdout_lists=holdout.lists,
        clear_loss=result.effect_size < 0 and result.pvalue < CLEAR_P_VALUE,
    )
