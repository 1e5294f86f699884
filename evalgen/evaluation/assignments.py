"""Which lists an A/B test compares, and which tests are tied to each other by users or lists."""

import re
from collections.abc import Collection, Iterable
from datetime import date

import polars as pl

from evalgen.datasets.folds import FOLD_TESTS, rerun_groups
from evalgen.datasets.selection import CLICKED_ONLY
from evalgen.datasets.splits import uniform_hash
from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.project import SETTINGS_FILE
from evalgen.settings import Settings
from evalgen.settings.gate import CONTROL, GateSettings
from evalgen.settings.spelling import nearest, unknown

MOST_CROSSED = 0.05
"""Of the smaller arm's users. Beyond it, those who stayed in one arm are no fair sample."""
SAMPLED_USERS = 2_000


def define_compared(
    db: Database, gate: GateSettings, filtered_days: Iterable[date] = ()
) -> dict[str, str]:
    """Make the view `compared`, of each test's lists. Gives the reason for each test not in it.

    No list is left out for what happened in it, so broken days count. Those that go are of
    users who were in two arms, and of `filtered_days`, which the export chose by their clicks.
    Its `user_id` is the unit of the test, which for an anonymous list is its session.
    """
    control, days = sql.text(gate.control), ", ".join(f"DATE '{day}'" for day in filtered_days)
    named = f"experiment IN (SELECT experiment FROM assignments WHERE arm = {control})"
    arm = f"coalesce(arm, if({named}, NULL, {control}))" if gate.no_arm_is_control else "arm"
    arm = arm if gate.control == CONTROL else _trial_arm(gate.control)
    db.execute(f"""
        CREATE OR REPLACE TEMP VIEW armed AS
        SELECT * REPLACE ({arm} AS arm, visitor AS user_id) FROM assignments
        WHERE NOT coalesce("timestamp"::DATE IN ({days or "NULL"}), false);
        CREATE OR REPLACE TEMP TABLE crossed AS
        SELECT experiment, user_id FROM armed WHERE user_id IS NOT NULL
        GROUP BY ALL HAVING min(arm) <> max(arm)""")
    filtered = "SELECT experiment FROM assignments EXCEPT SELECT experiment FROM armed ORDER BY 1"
    left_out = dict.fromkeys(sql.column(db, filtered), CLICKED_ONLY)
    left_out |= _too_crossed(db) | _without_control(db, gate)
    db.execute(f"""
        CREATE OR REPLACE TEMP VIEW compared AS
        FROM armed ANTI JOIN crossed USING (experiment, user_id) WHERE arm IS NOT NULL
            AND NOT list_contains([{", ".join(map(sql.text, left_out))}]::VARCHAR[], experiment)""")
    return left_out


def _trial_arm(control: str) -> str:
    """SQL that gives a trial's baseline the name `control`, which another of its arms may have."""
    ours, theirs = sql.text(CONTROL), sql.text(control)
    trials = f"SELECT experiment FROM assignments WHERE is_trial AND arm = {ours}"
    return f"""CASE WHEN NOT (is_trial AND experiment IN ({trials})) THEN arm
        WHEN arm = {ours} THEN {theirs} WHEN arm = {theirs} THEN arm || ' (trial)' ELSE arm END"""


def _too_crossed(db: Database) -> dict[str, str]:
    user = "(user_id, if(user_id IS NULL, list_id, NULL))"
    tests = db.sql(f"""
        WITH sizes AS (
            SELECT experiment, arm, count(DISTINCT {user}) AS users
            FROM armed SEMI JOIN crossed USING (experiment) WHERE arm IS NOT NULL
            GROUP BY GROUPING SETS ((experiment, arm), experiment))
        SELECT experiment, crossed, max(users), count(arm) FROM sizes
        JOIN (SELECT experiment, count(*) AS crossed FROM crossed GROUP BY 1) USING (experiment)
        GROUP BY experiment, crossed
        HAVING crossed > {MOST_CROSSED} * (max(users, 2) FILTER (arm IS NOT NULL))[2]
        ORDER BY experiment""")
    return {
        test: f"{crossed:,} of its {users:,} users were in "
        f"{'both arms' if arms == 2 else 'more than one arm'}, so its arms are not separate groups"
        for test, crossed, users, arms in tests.fetchall()
    }


def _without_control(db: Database, gate: GateSettings) -> dict[str, str]:
    """Of the tests that have no control, those with lists that may have been meant as one."""
    tests = db.sql(f"""
        SELECT experiment, count(*) - count(arm) AS unarmed FROM armed GROUP BY experiment
        HAVING unarmed > 0 AND count(*) FILTER (arm = {sql.text(gate.control)}) = 0 ORDER BY 1""")
    return {
        test: f"{lists:,} lists of {test} have no arm, and none is in an arm {gate.control!r}; "
        'to take those lists as its control, set gate.control = ""'
        for test, lists in tests.fetchall()
    }


def sources_of_tests(db: Database) -> dict[str, list[str]]:
    """For each test, the tests under which its lists and those of its reruns are trained on."""
    reruns, sources = rerun_groups(_sampled_assignments(db)), dict[str, set[str]]()
    pairs = db.sql(
        f"""SELECT DISTINCT experiment, _fold_test
        FROM assignments JOIN {FOLD_TESTS} USING (list_id) ORDER BY ALL"""
    ).fetchall()
    for test, fold_test in pairs:
        sources.setdefault(reruns.get(test, test), set()).update({test, fold_test})
    return {test: sorted(sources[reruns.get(test, test)]) for test, _ in pairs}


def _sampled_assignments(db: Database) -> pl.DataFrame:
    """Every assignment of a sample of each test's users. Beside one arm, none is another."""
    sample: pl.DataFrame = db.sql(
        f"""
        WITH assigned AS (
            SELECT DISTINCT experiment, coalesce(arm, '') AS arm, visitor AS user_id
            FROM assignments
            WHERE visitor IS NOT NULL AND (assignments.arm IS NOT NULL OR experiment IN (
                SELECT experiment FROM assignments GROUP BY 1 HAVING min(arm) = max(arm)))
        )
        FROM assigned WHERE user_id IN (
            SELECT user_id FROM assigned QUALIFY row_number()
                OVER (PARTITION BY experiment ORDER BY {uniform_hash("user_id")}) <= {SAMPLED_USERS}
        )
        """
    ).pl()
    return sample


def refuse_misspelt(db: Database, settings: Settings) -> None:
    """A name in `[gate]` that matches nothing would be ignored, and its test would count."""
    logged = "SELECT experiment, list(DISTINCT coalesce(arm, ?)) FROM assignments GROUP BY 1"
    gate = settings.gate
    arms = dict(db.execute(logged, [gate.control]).fetchall())
    arms |= {name: [*test.arms] for name, test in settings.serving.tests.items()}
    a_test = "a test in the logs or in serving.tests"
    faults = [unknown("gate.exclude", t, a_test, arms) for t in gate.exclude if t not in arms]
    for test, plan in gate.planned_splits.items():
        key = "gate.planned_splits"
        if test not in arms:
            if not _may_be_to_come(test, arms.keys() - gate.planned_splits.keys()):
                faults.append(unknown(key, test, a_test, arms))
        elif unplanned := {*arms[test]} - plan.keys():  # Otherwise an arm may just be empty.
            strange = (arm for arm in plan if arm not in arms[test])
            faults += [unknown(f"{key}.{test}", a, "one of its arms", unplanned) for a in strange]
    if faults:
        raise EvalgenError(f"{SETTINGS_FILE}: {' '.join(faults)}")


def _may_be_to_come(test: str, others: Collection[str]) -> bool:
    """A split is planned before its test is logged. `sale-2` is no misspelling of `sale-1`."""

    def numbers(name: str) -> list[int]:
        return [*map(int, re.findall(r"\d+", name))]

    return not nearest(test, [other for other in others if numbers(other) == numbers(test)])
