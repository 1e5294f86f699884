"""The steps from logs to a checked release.

Each step asks for the steps before it, and a step that may not be taken raises `Held`. So there
is no way to a release that goes round the gate. What a step derives is stored, and found again
as long as its inputs are the same. Torch is slow to import, so only a step with work to do
imports it.
"""

import shutil
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from evalgen.datasets.health import stored_health
from evalgen.datasets.shards import Dataset
from evalgen.errors import EvalgenError
from evalgen.evaluation.assessment import assess
from evalgen.evaluation.history import History
from evalgen.evaluation.live import live_gain
from evalgen.evaluation.release_check import check_release, stored_judge
from evalgen.logs import sql
from evalgen.logs.leaks import refuse_leaks
from evalgen.logs.warehouse import Warehouse
from evalgen.progress import say
from evalgen.project import Project
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.release import MANIFEST, checksum
from evalgen.releases.contest import Contender, challenge, rival_ranker
from evalgen.releases.record import Champion, Record
from evalgen.schema.evidence import Assessment, Check, Health, LiveGain, ReleaseCheck
from evalgen.store import derive, derive_latest, discard, keep_only, remember

if TYPE_CHECKING:
    from evalgen.models.evaluator import Evaluator

MIN_TRAINING_LISTS = 200
PAUSED = "Releases are paused since a rollback. Run `evalgen resume` to allow them again."


class Held(EvalgenError):
    """The run worked, and the evidence does not support a release."""


@dataclass
class Night:
    project: Project
    warehouse: Warehouse
    allow_unvalidated: bool = False
    refused_files: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.state, self.settings = self.project.state, self.project.settings
        with Record.editing(self.project) as record:  # stored, so that a new project's name lasts
            self.record = record
            """As it was when the night began."""

    def ingest(self) -> None:
        """Read new logs. Without this, the night works on the warehouse as it is."""
        self.refused_files = self.warehouse.ingest().refused

    @cached_property
    def latest_log(self) -> datetime | None:
        latest: datetime | None = sql.one(self.warehouse.db, 'SELECT max("timestamp") FROM lists')
        return latest

    @cached_property
    def health(self) -> Health:
        return stored_health(self.project, self.warehouse)

    @cached_property
    def history(self) -> History:
        history = History.build(self.project, self.warehouse, self.health)
        keep_only(history.folder)
        return history

    @cached_property
    def live_gain(self) -> LiveGain | None:
        return live_gain(self.warehouse.db, self.health, self.settings, self.record.resumed)

    @cached_property
    def dataset(self) -> Dataset:
        warehouse, features = self.warehouse, self.settings.features
        inputs = (warehouse.version, features, self.settings.logs.known_before_click)
        derive_latest(
            self.state / "leak_checks", inputs, lambda _: refuse_leaks(warehouse, features)
        )
        dataset = Dataset.build(self.project, warehouse, self.health, self.history.findings.groups)
        keep_only(dataset.folder)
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
        return remember(
            self.state / "assessments",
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
        return remember(
            self.state / "champion_checks",
            (self.challenger.folder.name, champion.name, self.history.folder.name),
            Check,
            lambda: challenge(self.challenger, rival, verdict, self.dataset, self.history),
        )

    @cached_property
    def champion(self) -> Champion:
        """The challenger, promoted."""
        if self.record.paused:
            raise Held(PAUSED)
        if self.live_gain and self.live_gain.clear_losses:
            raise Held(
                "Against users who keep the incoming order, the others are clearly losing: "
                f"{'; '.join(self.live_gain.clear_losses)}. Use `evalgen rollback`, or "
                "`evalgen resume` to go on."
            )
        gate = self.assessment.gate
        if gate.verdict == "failed":
            raise Held(f"The A/B gate failed. {gate.reason}")
        allowed = self.allow_unvalidated or self.settings.gate.allow_unvalidated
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
        training, dataset = self.settings.training, self.dataset

        def fill(folder: Path) -> None:
            from evalgen.training.generator import train_generator

            say("Training the generator.")
            evaluator, whole = self.challenger.model, dataset.train_candidates
            train_generator(evaluator, dataset.train, dataset.tune, training, whole).save(folder)

        return derive_latest(
            self.state / "generators", (self.champion.name, training.generator), fill
        )

    @cached_property
    def ranker(self) -> Path:
        """The generator and its selector, exported but not yet checked."""
        shards = self.dataset.train + self.dataset.tune + self.dataset.gate

        def fill(folder: Path) -> None:
            from evalgen.models.export import export_release
            from evalgen.models.generator import Generator

            say("Exporting the ranker.")
            export_release(folder, self.challenger.model, Generator.load(self.generator), shards)

        return derive_latest(self.state / "rankers", self.generator.name, fill)

    @property
    def ranker_checksum(self) -> str:
        """The same for the same networks, whatever settings or version of evalgen made them."""
        return checksum((self.ranker / MANIFEST).read_bytes())

    @cached_property
    def judge(self) -> "Evaluator":
        return stored_judge(self.state / "judges", self.dataset, self.settings)

    @cached_property
    def release_check(self) -> ReleaseCheck:
        # Once this ranker is live, its rival is still the release that it was checked against.
        live = self.record.live_release
        is_live = live and live.ranker == self.ranker_checksum
        rival = self.record.previous if is_live else self.record.live

        def check() -> ReleaseCheck:
            before = rival_ranker(self.project, rival) if rival else None
            return check_release(self.judge, self.dataset, Ranker.load(self.ranker), before)

        return remember(
            self.state / "release_checks", (self.ranker.name, rival), ReleaseCheck, check
        )

    @cached_property
    def release(self) -> Path:
        """The release's folder. It is not live until the record says so."""
        if not self.release_check.passed:
            raise Held(f"The release check failed. {self.release_check.reason}")

        def copy() -> Path:
            return derive(
                self.state / "releases",
                (self.ranker.name, self.champion.validated),
                lambda folder: shutil.copytree(self.ranker, folder, dirs_exist_ok=True),
            )

        try:
            Ranker.load(copy())
        except EvalgenError as damage:
            say(f"Warning: {damage} Writing the release again.")
            discard(copy())
        return copy()
