"""The A/B history: its results, its lists, and an evaluator's predictions of it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from evalgen.datasets.folds import FOLD_TESTS, NO_FOLD, fold_groups, out_of_fold_member
from evalgen.datasets.selection import CLICKED_ONLY, find_selection_bias
from evalgen.datasets.shards import shards_in, write_shards
from evalgen.datasets.splits import first_day, usable_lists
from evalgen.evaluation.ab import analyse
from evalgen.evaluation.arms import summarise, with_outcomes
from evalgen.evaluation.assignments import define_compared, refuse_misspelt, sources_of_tests
from evalgen.evaluation.coverage import coverage
from evalgen.evaluation.offline import PositionBaseline, predictions, read_shard
from evalgen.evaluation.verdicts import Prediction, judge
from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.sql import Database
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.schema.columns import Strict
from evalgen.schema.evidence import ABResults, ArmResult, Gate, Health
from evalgen.schema.measures import WORTH, measures_of, stake, worth
from evalgen.schema.outcomes import Goal
from evalgen.settings import Settings
from evalgen.settings.gate import GateSettings
from evalgen.store import derive

IN_SAMPLE = (
    "every member of the evaluator trained on some of its lists or on a rerun of it (a test is "
    "held out only if there are two members or more, and 30% of the training lists remain)"
)
ARMS = "arms.parquet"
"""The arm of each list in each test that counts."""
_REORDERED = """SELECT compared.experiment FROM impressions JOIN compared USING (list_id)
    GROUP BY 1 HAVING count_if({} <> position) > count(*) / 50 ORDER BY 1"""

Predict = Callable[[pl.DataFrame, int | None], Mapping[str, np.ndarray]]
"""From rows and a member to each row's outcomes, by name."""
Totals = dict[tuple[str, str], dict[str, float]]
"""By test and arm, and then by outcome."""


class Findings(Strict):
    """What the logs say about the tests, before any model is asked."""

    results: ABResults
    left_out: dict[str, str]
    """What the gate does not count: all that gave no result, and what the settings set aside."""
    sources: dict[str, list[str]]
    """By test, those that a member must have left out to predict it."""
    groups: dict[str, str]
    """Which tests are to share a fold."""
    control: str
    goal: Goal
    outcomes: list[str]
    """Those that are declared, besides the click."""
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
    def build(
        cls,
        project: Project,
        warehouse: Warehouse,
        health: Health,
        excluded: Mapping[str, str] = {},
    ) -> Self:
        """The `excluded` trials, each with its reason, join those of `gate.exclude`."""
        settings, db = project.settings, warehouse.db
        gate, window = _with_served_tests(settings), settings.training.window_days
        refuse_misspelt(db, settings)
        # A trial that has no lists yet must not cost an unchanged night its stored results.
        logged = sql.column(db, "SELECT DISTINCT experiment FROM assignments WHERE is_trial")
        trials = {name: why for name, why in excluded.items() if name in logged}
        gate = gate.model_copy(update={"exclude": trials | gate.exclude})

        def fill(folder: Path) -> None:
            findings = _find(db, health, gate, warehouse.schema, settings)
            tests = ", ".join(sql.text(arm.experiment) for arm in findings.counted) or "NULL"
            counted = f"FROM compared WHERE experiment IN ({tests})"
            lists = f"(SELECT DISTINCT list_id, length {counted})"
            write_shards(db, lists, settings.features, {}, folder / "lists")
            db.sql(f"SELECT list_id, experiment, arm {counted}").write_parquet(str(folder / ARMS))
            (folder / "findings.json").write_text(findings.model_dump_json(), encoding="utf-8")

        read = (settings.features, settings.outcomes, settings.goal, usable_lists(health, window))
        inputs = (warehouse.version, read, gate.model_dump(exclude={"allow_unvalidated"}))
        return cls(derive(project.state / "histories", inputs, fill))

    @cached_property
    def findings(self) -> Findings:
        return Findings.model_validate_json((self.folder / "findings.json").read_bytes())

    def gate(
        self,
        model: Predict,
        folds: Mapping[str, int],
        baseline: PositionBaseline,
        pointwise: Predict | None = None,
    ) -> Gate:
        """The verdict on a model trained with `folds`. No member predicts a test that it saw.

        Given the model's `pointwise` predictions, it also says what the tests vouch for.
        """
        found = self.findings
        members = {
            arm.experiment: out_of_fold_member(found.sources[arm.experiment], folds)
            for arm in found.counted
        }
        in_sample = {test: IN_SAMPLE for test, member in members.items() if member == NO_FOLD}
        out_of_fold = {test: member for test, member in members.items() if test not in in_sample}
        arms = [arm for arm in found.counted if arm.experiment in out_of_fold]
        models: list[Predict] = [partial(predictions, baseline), model, *filter(None, [pointwise])]
        by_position, whole, *alone = (
            [self._gains(arm, totals) for arm in arms]
            for totals in self._totals(out_of_fold, models)
        )
        predicted = [
            Prediction(arm, gains, plain["click"])
            for arm, gains, plain in zip(arms, whole, by_position, strict=True)
        ]
        left_out = found.left_out | in_sample
        gate = judge(predicted, found.goal, found.outcomes, left_out, found.clicks_per_list)
        if not alone:
            return gate
        counted = {(point.experiment, point.arm) for point in gate.points}
        pointwise_gains = [
            gains.get(gate.measure, 0) - position_only
            for (arm, _, position_only), gains in zip(predicted, alone[0], strict=True)
            if (arm.experiment, arm.arm) in counted
        ]
        reordered = len({point.experiment for point in gate.points} & {*found.reordered})
        return gate.model_copy(update={"coverage": coverage(gate, pointwise_gains, reordered)})

    def _totals(self, members: Mapping[str, int | None], models: list[Predict]) -> list[Totals]:
        """What each model predicts for all the lists of each arm."""
        totals: list[Totals] = [defaultdict(lambda: defaultdict(float)) for _ in models]
        for shard in map(read_shard, shards_in(self.folder / "lists")):
            every = pl.scan_parquet(self.folder / ARMS, glob=False)
            assigned = every.join(shard.lazy(), "list_id", "semi").collect()
            for member in sorted(set(members.values()), key=str):
                tests = [test for test in members if members[test] == member]
                own = assigned.filter(pl.col("experiment").is_in(tests))
                rows = shard.join(own, "list_id", "semi", maintain_order="left")
                if not rows.is_empty():
                    for predict, sums in zip(models, totals, strict=True):
                        _add_by_arm(sums, predict(rows, member), rows["list_id"], own)
        return totals

    def _gains(self, arm: ArmResult, totals: Totals) -> dict[str, float]:
        """By measure, the arm's predicted gain over its control."""
        sides = (self.findings.control, arm.control_lists), (arm.arm, arm.lists)
        before, after = (
            {name: total / lists for name, total in totals[arm.experiment, side].items()}
            for side, lists in sides
        )
        return {
            name: (worth(after, weights) - worth(before, weights)) / (stake(before, weights) or 1)
            for name, weights in measures_of(self.findings.goal, before).items()
        }


def _add_by_arm(
    totals: Totals, predicted: Mapping[str, np.ndarray], lists: pl.Series, arms: pl.DataFrame
) -> None:
    columns = (pl.Series(str(n), each, pl.Float64) for n, each in enumerate(predicted.values()))
    rows = pl.DataFrame([lists, *columns]).join(arms, "list_id").drop("list_id")
    for test, arm, *sums in rows.group_by("experiment", "arm").sum().rows():
        for name, total in zip(predicted, sums, strict=True):
            totals[test, arm][name] += total


def _with_served_tests(settings: Settings) -> GateSettings:
    """The gate's settings, with the planned splits of the tests that evalgen serves."""
    served = GateSettings(planned_splits=settings.serving.planned_splits)  # spelt as in the logs
    splits = served.planned_splits | settings.gate.planned_splits
    return settings.gate.model_copy(update={"planned_splits": splits})


def _find(
    db: Database, health: Health, gate: GateSettings, schema: Schema, settings: Settings
) -> Findings:
    goal, outcomes, window_days = settings.goal, settings.outcomes, settings.training.window_days
    logged = "incoming_position" if "incoming_position" in schema.optional else "NULL"
    filtered_days = {*find_selection_bias(db, window_days).days} & {*health.broken_days}
    unfit, sources = define_compared(db, gate, filtered_days), sources_of_tests(db)
    if health.clicked_only:
        results = ABResults(left_out=dict.fromkeys(sources, CLICKED_ONLY))
    else:
        measures = measures_of(goal, ["click", *outcomes])
        lists = with_outcomes("FROM compared", outcomes, measures.get(WORTH))
        results = analyse(summarise(db, lists, len(measures) - 1), gate, outcomes, goal)
        results = results.model_copy(update={"left_out": unfit | results.left_out})
    aged = db.sql(
        f"""SELECT experiment FROM assignments GROUP BY experiment
        HAVING max("timestamp") < DATE '{first_day(health, gate.max_test_age_days)}' ORDER BY 1"""
    ).fetchall()
    usable = f"{usable_lists(health, window_days)} LEFT JOIN {FOLD_TESTS} USING (list_id)"
    trained = dict(db.sql(f"SELECT _fold_test, count(*) FROM {usable} GROUP BY 1").fetchall())
    mismatched = [arm.experiment for arm in results.arms if arm.ratio_mismatch]
    return Findings(
        results=results,
        left_out=results.left_out
        | dict.fromkeys(mismatched, "its users are not split as planned (sample ratio mismatch)")
        | {test: f"it ended over {gate.max_test_age_days} days ago" for (test,) in aged}
        | {test: f"it is excluded: {why}" for test, why in gate.exclude.items() if test in sources},
        sources=sources,
        groups=fold_groups(sources, trained, sum(trained.values())),
        control=gate.control,
        goal=goal,
        outcomes=outcomes,
        clicks_per_list=health.clicks / max(health.lists, 1),
        reordered=sql.column(db, _REORDERED.format(f"coalesce(_place + 1, {logged})")),
    )
