"""The steps from logs to a checked release.

Each step asks for the steps before it, and a step that may not be taken raises `Held`. So there
is no way to a release that goes round the gate. What a step derives is stored, and found again
as long as its inputs are the same.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from evalgen.data.datasets import Dataset
from evalgen.data.health import check_health
from evalgen.data.leaks import refuse_leaks
from evalgen.data.warehouse import Warehouse
from evalgen.errors import EvalgenError
from evalgen.evaluation.assessment import assess
from evalgen.evaluation.evidence import Assessment, Check, Health, LiveGain, ReleaseCheck
from evalgen.evaluation.history import History
from evalgen.evaluation.live import live_gain
from evalgen.evaluation.release_check import check_release, train_judge
from evalgen.inference.ranker import Ranker
from evalgen.models.evaluator import Evaluator
from evalgen.models.export import export_release
from evalgen.models.generator import Generator
from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.contest import Contender, challenge, declared
from evalgen.releases.prune import discard, sweep
from evalgen.releases.record import Champion, Record, now
from evalgen.store import derive
from evalgen.training.generator import train_generator

MIN_TRAINING_LISTS = 200
PAUSED = "Releases are paused since a rollback. Run `evalgen resume` to allow them again."

Stored = TypeVar("Stored", bound=BaseModel)


class Held(EvalgenError):
    """The run worked, and the evidence does not support a release."""


@dataclass
class Night:
    project: Project
    warehouse: Warehouse
    allow_unvalidated: bool = False
    refused_files: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        with Record.editing(self.project) as record:  # stored, so that a new project's name lasts
            self.record = record
            """As it was when the night began."""

    def ingest(self) -> None:
        """Read new logs. Without this, the night works on the warehouse as it is."""
        self.refused_files = self.warehouse.ingest().refused

    @cached_property
    def health(self) -> Health:
        settings, today = self.project.settings, now().date()
        inputs = (self.warehouse.version, settings.features, settings.nightly.trusted_days, today)
        return self._stored(
            "health", inputs, Health, lambda: check_health(self.warehouse.db, settings, today)
        )

    @cached_property
    def history(self) -> History:
        history = History.build(self.project, self.warehouse, self.health)
        _keep_only(history.folder)
        return history

    @cached_property
    def live_gain(self) -> LiveGain | None:
        return live_gain(self.warehouse.db, self.health, self.record.resumed)

    @cached_property
    def dataset(self) -> Dataset:
        refuse_leaks(self.warehouse, self.project.settings.features)
        groups = self.history.findings.groups
        dataset = Dataset.build(self.project, self.warehouse, self.health, groups)
        _keep_only(dataset.folder)
        return dataset

    @property
    def learnable(self) -> Dataset:
        """The dataset, if there is enough in it to train and check a model."""
        split = self.dataset.split
        parts = (split.train, split.tune, split.gate)
        if split.train.lists < MIN_TRAINING_LISTS or not all(0 < p.clicks < p.rows for p in parts):
            raise Held(
                f"There is too little to learn from: {sum(p.lists for p in parts):,} usable lists "
                f"with {sum(p.clicks for p in parts):,} clicks. Training needs at least "
                f"{MIN_TRAINING_LISTS} lists, and the tuning and held-out lists (5% each) need "
                "items with and without a click. Add logs."
            )
        return self.dataset

    @cached_property
    def challenger(self) -> Contender:
        return Contender.train(self.project, self.learnable)

    @cached_property
    def assessment(self) -> Assessment:
        challenger, dataset, history = self.challenger, self.dataset, self.history
        return self._stored(
            "assessments",
            (challenger.folder.name, history.folder.name),
            Assessment,
            lambda: assess(challenger.model, challenger.folds, dataset, history),
        )

    @cached_property
    def champion_check(self) -> Check | None:
        """None when there is no champion other than the challenger itself."""
        champion = self.record.champion
        if champion is None or champion.name == self.challenger.folder.name:
            return None
        rival = Contender(self.project.root / champion.folder)
        verdict = self.assessment.gate.verdict
        return challenge(self.challenger, rival, verdict, self.dataset, self.history)

    @cached_property
    def champion(self) -> Champion:
        """The challenger, promoted."""
        if self.record.paused:
            raise Held(PAUSED)
        if self.live_gain and self.live_gain.clear_loss:
            raise Held(
                f"Ranked traffic is clearly losing clicks: {self.live_gain.per_list} against users "
                "who keep the incoming order. Use `evalgen rollback`, or `evalgen resume` to go on."
            )
        gate = self.assessment.gate
        if gate.verdict == "failed":
            raise Held(f"The A/B gate failed. {gate.reason}")
        allowed = self.allow_unvalidated or self.project.settings.gate.allow_unvalidated
        faults = " ".join(check.detail for check in self.assessment.checks if not check.passed)
        if gate.verdict == "insufficient" and not allowed:
            way_on = "To release on offline checks alone, use `evalgen run --allow-unvalidated`."
            failed = f"An offline check failed as well. {faults}"
            raise Held(f"{gate.reason} {failed if faults else way_on}")
        if faults:
            raise Held(f"An offline check failed. {faults}")
        if self.champion_check and not self.champion_check.passed:
            raise Held(f"The champion stays. {self.champion_check.detail}")
        return Champion(
            folder=self.challenger.folder.relative_to(self.project.root).as_posix(),
            gate=gate.summary(),
            measures=self.assessment.measures,
            clicked_only=self.health.clicked_only,
        )

    @cached_property
    def generator(self) -> Path:
        training, dataset = self.project.settings.training, self.dataset

        def fill(folder: Path) -> None:
            say("Training the generator.")
            evaluator = self.challenger.model
            train_generator(evaluator, dataset.train, dataset.tune, training).save(folder)

        return self._derive("generators", (self.champion.name, training.generator), fill)

    @cached_property
    def ranker(self) -> Path:
        """The generator and its selector, exported but not yet checked."""
        shards = self.dataset.train + self.dataset.tune + self.dataset.gate

        def fill(folder: Path) -> None:
            say("Exporting the ranker.")
            export_release(folder, self.challenger.model, Generator.load(self.generator), shards)

        return self._derive("rankers", self.generator.name, fill)

    @cached_property
    def judge(self) -> Evaluator:
        settings = self.project.settings

        def fill(folder: Path) -> None:
            say("Training the judge for the release check.")
            train_judge(self.dataset, settings.features, settings.training).save(folder)

        return Evaluator.load(self._derive("judges", self.challenger.folder.name, fill))

    @cached_property
    def release_check(self) -> ReleaseCheck:
        # Once this ranker is live, its rival is still the release that it was checked against.
        live = self.record.live_release
        is_live = live and live.ranker == self.ranker.name
        rival = self.record.previous if is_live else self.record.live
        return self._stored(
            "release_checks",
            (self.ranker.name, rival),
            ReleaseCheck,
            lambda: check_release(
                self.judge, self.dataset, Ranker.load(self.ranker), self._comparable(rival)
            ),
        )

    @cached_property
    def release(self) -> Path:
        """The release's folder. It is not live until the record says so."""
        if not self.release_check.passed:
            raise Held(f"The release check failed. {self.release_check.reason}")

        def copy() -> Path:
            return derive(
                self.project.state / "releases",
                (self.ranker.name, self.champion.validated),
                lambda folder: shutil.copytree(self.ranker, folder, dirs_exist_ok=True),
            )

        try:
            Ranker.load(copy())
        except EvalgenError as damage:
            say(f"Warning: {damage} Writing the release again.")
            discard(copy())
        return copy()

    def _comparable(self, release: str | None) -> Ranker | None:
        """The release's ranker, unless it can no longer rank today's lists."""
        if release is None:
            return None
        try:
            ranker = Ranker.load(self.project.root / release)
        except EvalgenError as damage:
            say(f"Warning: the new ranker is not compared with the live one. {damage}")
            return None
        return ranker if declared(ranker.features, self.project.settings.features) else None

    def _derive(self, kind: str, inputs: object, fill: Callable[[Path], object]) -> Path:
        return _keep_only(derive(self.project.state / kind, inputs, fill))

    def _stored(
        self, kind: str, inputs: object, model: type[Stored], compute: Callable[[], Stored]
    ) -> Stored:
        def fill(folder: Path) -> None:
            (folder / "result.json").write_text(compute().model_dump_json(), encoding="utf-8")

        result = self._derive(kind, inputs, fill) / "result.json"
        return model.model_validate_json(result.read_bytes())


def _keep_only(folder: Path) -> Path:
    sweep(folder.parent, [folder.name])
    return folder
