"""The A/B history: its results, its lists, and an evaluator's predictions of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from evalgen.datasets.folds import NO_FOLD, out_of_fold_member, rerun_groups
from evalgen.datasets.selection import CLICKED_ONLY
from evalgen.datasets.shards import shards_in, write_shards
from evalgen.datasets.splits import first_day, healthy_lists, uniform_hash
from evalgen.evaluation.ab import analyse
from evalgen.evaluation.arms import summarise, with_guardrails
from evalgen.evaluation.coverage import coverage
from evalgen.evaluation.gate import decide, point_of
from evalgen.evaluation.offline import ClickModel, PositionBaseline, read_shard
from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.sql import Database
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.schema.columns import Strict
from evalgen.schema.evidence import ABResults, ArmResult, Gate, Health
from evalgen.settings import Settings
from evalgen.settings.gate import GateSettings
from evalgen.store import derive

IN_SAMPLE = (
    "every member of the evaluator trained on it or on a rerun of it (a test is held out only if "
    "there are two members or more, and 30% of the training lists remain)"
)
SAMPLED_USERS = 2_000
_REORDERED = """SELECT experiment FROM impressions WHERE experiment IS NOT NULL GROUP BY experiment
    HAVING count_if({} <> position) > count(*) / 50 ORDER BY experiment"""

Predict = Callable[[pl.DataFrame, int | None], np.ndarray]
"""From rows and a member to click probabilities."""


class Findings(Strict):
    """What the logs say about the tests, before any model is asked."""

    results: ABResults
    left_out: dict[str, str]
    """What the gate does not count: all that gave no result, and what the settings set aside."""
    groups: dict[str, str]
    control: str
    clicks_per_list: float
    reordered: list[str]
    """The tests whose logs say that items were shown away from their incoming places."""

    @property
    def counted(self) -> list[ArmResult]:
        return [arm for arm in self.results.arms if arm.experiment not in self.left_out]


@dataclass(frozen=True)
class History:
    """It outlives the training window."""

    folder: Path

    @classmethod
    def build(cls, project: Project, warehouse: Warehouse, health: Health) -> Self:
        settings, db = project.settings, warehouse.db
        gate = _with_served_tests(settings)

        def fill(folder: Path) -> None:
            findings = _find(db, health, gate, warehouse.schema)
            tests = ", ".join(sql.text(arm.experiment) for arm in findings.counted) or "NULL"
            lists = f"(FROM {healthy_lists(health)} WHERE experiment IN ({tests}))"
            write_shards(db, lists, settings.features, {}, folder / "lists")
            (folder / "findings.json").write_text(findings.model_dump_json(), encoding="utf-8")

        read = (settings.features, settings.logs.guardrails, health.broken_days)
        inputs = (warehouse.version, read, gate.model_dump(exclude={"allow_unvalidated"}))
        return cls(derive(project.state / "histories", inputs, fill))

    @cached_property
    def findings(self) -> Findings:
        return Findings.model_validate_json((self.folder / "findings.json").read_bytes())

    def gate(
        self,
        model: ClickModel,
        folds: Mapping[str, int],
        baseline: PositionBaseline,
        pointwise: Predict | None = None,
    ) -> Gate:
        """The verdict on a model trained with `folds`. No member predicts a test that it saw.

        Given the model's `pointwise` predictions, it also says what the tests vouch for.
        """
        found = self.findings
        members = {
            arm.experiment: out_of_fold_member(arm.experiment, folds, found.groups)
            for arm in found.counted
        }
        in_sample = {test: IN_SAMPLE for test, member in members.items() if member == NO_FOLD}
        out_of_fold = {test: member for test, member in members.items() if test not in in_sample}
        arms = [arm for arm in found.counted if arm.experiment in out_of_fold]
        models = [baseline.predict, model.predict, *filter(None, [pointwise])]
        gains = self._gains(arms, out_of_fold, models)
        points = [point_of(arm, each[1], each[0]) for arm, each in zip(arms, gains, strict=True)]
        gate = decide(points, found.left_out | in_sample, found.clicks_per_list)
        if pointwise is None:
            return gate
        pointwise_gains = [
            g[2] - g[0] for p, g in zip(points, gains, strict=True) if p in gate.points
        ]
        reordered = len({point.experiment for point in gate.points} & {*found.reordered})
        return gate.model_copy(update={"coverage": coverage(gate, pointwise_gains, reordered)})

    def _gains(
        self, arms: list[ArmResult], members: Mapping[str, int | None], models: list[Predict]
    ) -> list[list[float]]:
        """For each arm, the gain over its control that each model expects."""
        sums = []
        for shard in map(read_shard, shards_in(self.folder / "lists")):
            for member in sorted(set(members.values()), key=str):
                tests = [test for test in members if members[test] == member]
                rows = shard.filter(pl.col("experiment").is_in(tests))
                if not rows.is_empty():
                    clicks = (predict(rows, member).astype(float) for predict in models)
                    columns = (pl.Series(str(n), each) for n, each in enumerate(clicks))
                    predicted = rows.select("experiment", "arm", *columns)
                    sums.append(predicted.group_by("experiment", "arm").sum())
        summed = pl.concat(sums).group_by("experiment", "arm").sum().rows() if sums else []
        totals = {(test, arm): np.array(clicks) for test, arm, *clicks in summed}
        gains = []
        for arm in arms:
            treated, control = (totals[arm.experiment, a] for a in (arm.arm, self.findings.control))
            gains.append((arm.control_lists / arm.lists * treated / control - 1).tolist())
        return gains


def _with_served_tests(settings: Settings) -> GateSettings:
    """The gate's settings, with the planned splits of the tests that evalgen serves."""
    splits = settings.serving.planned_splits | settings.gate.planned_splits
    return settings.gate.model_copy(update={"planned_splits": splits})


def _find(db: Database, health: Health, gate: GateSettings, schema: Schema) -> Findings:
    guardrails = schema.logs.guardrails
    logged = "incoming_position" if "incoming_position" in schema.optional else "NULL"
    tested = f"(FROM {healthy_lists(health)} WHERE experiment IS NOT NULL)"
    tests = summarise(db, with_guardrails(f"FROM {tested}", guardrails), len(guardrails))
    if health.clicked_only:
        results = ABResults(left_out=dict.fromkeys(tests, CLICKED_ONLY))
    else:
        results = analyse(tests, gate, guardrails)
    aged = db.sql(
        f"""SELECT experiment FROM {tested} GROUP BY experiment
        HAVING max("timestamp") < DATE '{first_day(health, gate.max_test_age_days)}' ORDER BY 1"""
    ).fetchall()
    mismatched = [arm.experiment for arm in results.arms if arm.ratio_mismatch]
    return Findings(
        results=results,
        left_out=results.left_out
        | dict.fromkeys(mismatched, "its users are not split as planned (sample ratio mismatch)")
        | {test: f"it ended over {gate.max_test_age_days} days ago" for (test,) in aged}
        | {test: f"it is excluded: {why}" for test, why in gate.exclude.items() if test in tests},
        groups=rerun_groups(_sampled_assignments(db)),
        control=gate.control,
        clicks_per_list=health.clicks / max(health.lists, 1),
        reordered=sql.column(db, _REORDERED.format(f"coalesce(_place + 1, {logged})")),
    )


def _sampled_assignments(db: Database) -> pl.DataFrame:
    """Every assignment of a sample of each test's users."""
    sample: pl.DataFrame = db.sql(
        f"""
        WITH assigned AS (
            SELECT DISTINCT experiment, arm, user_id FROM lists
            WHERE experiment IS NOT NULL AND arm IS NOT NULL AND user_id IS NOT NULL
        )
        FROM assigned WHERE user_id IN (
            SELECT user_id FROM assigned QUALIFY row_number()
                OVER (PARTITION BY experiment ORDER BY {uniform_hash("user_id")}) <= {SAMPLED_USERS}
        )
        """
    ).pl()
    return sample
