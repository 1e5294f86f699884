"""Trained evaluators with a note of what they saw, and the challenger against the champion."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl
from safetensors import SafetensorError

from evalgen.datasets.shards import Dataset
from evalgen.errors import EvalgenError
from evalgen.evaluation import offline
from evalgen.evaluation.history import History
from evalgen.progress import say
from evalgen.project import Project
from evalgen.ranking.ranker import Ranker
from evalgen.schema.columns import Features
from evalgen.schema.evidence import Check, Split, Verdict
from evalgen.store import derive

if TYPE_CHECKING:  # torch is slow to import, and an unchanged night needs none of it
    from evalgen.models.evaluator import Evaluator


@dataclass(frozen=True)
class Contender:
    folder: Path

    @classmethod
    def train(cls, project: Project, dataset: Dataset) -> Self:
        settings, checkpoints = project.settings, project.state / "checkpoints"

        def fill(folder: Path) -> None:
            from evalgen.training.distributed import run_training

            say(f"Training the evaluator on {dataset.split.train.lists:,} lists.")
            run_training(dataset.train, dataset.tune, settings, checkpoints).save(folder / "model")
            (folder / "split.json").write_text(dataset.split.model_dump_json(), encoding="utf-8")
            (folder / "seen").mkdir()
            for number, shard in enumerate(dataset.train + dataset.tune):
                lists = pl.read_parquet(shard, columns=["list_id"], glob=False)
                lists.unique(maintain_order=True).write_parquet(folder / f"seen/{number}.parquet")

        training = settings.training
        inputs = (dataset.folder.name, training.evaluator, training.seed, settings.gate.control)
        return cls(derive(project.state / "evaluators", inputs, fill))

    @cached_property
    def model(self) -> "Evaluator":
        from evalgen.models.evaluator import Evaluator

        return Evaluator.load(self.folder / "model")

    @cached_property
    def folds(self) -> dict[str, int]:
        return Split.model_validate_json((self.folder / "split.json").read_bytes()).folds

    def unseen(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of lists that it neither trained nor tuned on, looked up a shard at a time."""
        for seen in (self.folder / "seen").iterdir():
            rows = rows.join(offline.read_shard(seen), "list_id", "anti", maintain_order="left")
        return rows


def challenge(
    challenger: Contender, champion: Contender, verdict: Verdict, dataset: Dataset, history: History
) -> Check:
    """Whether the challenger, whose gate gave `verdict`, may replace the champion.

    A champion that could not be promoted today does not stand in the way.
    """
    if why := _incomparable(challenger, champion):
        return _walkover(why)
    new = champion.unseen(offline.score(challenger.model, dataset.gate))
    if new.is_empty():
        return _walkover("it trained on all of today's held-out lists")
    old = offline.score(champion.model, dataset.gate)
    old = old.join(new, "list_id", "semi", maintain_order="left")
    check = offline.check_no_worse(new, old)
    if check.passed:
        return check
    if not offline.check_calibration(old).passed:
        return _walkover("it is no longer calibrated")
    gate = history.gate(champion.model, champion.folds, offline.PositionBaseline.fit(dataset.train))
    if gate.verdict == "failed" or (gate.verdict, verdict) == ("insufficient", "passed"):
        return _walkover(f"its verdict at today's A/B gate is {gate.verdict}")
    return check


def rival_ranker(project: Project, release: str) -> Ranker | None:
    """The ranker in a release's folder, unless it can no longer rank today's lists."""
    try:
        ranker = Ranker.load(project.root / release)
    except EvalgenError as damage:
        say(f"Warning: the new ranker is not compared with the live one. {damage}")
        return None
    return ranker if _declared(ranker.features, project.settings.features) else None


def _declared(needed: Features, today: Features) -> bool:
    """Whether today's lists still carry the features that an older model needs."""
    return (
        needed.context.items() <= today.context.items()
        and needed.item.items() <= today.item.items()
    )


def _incomparable(challenger: Contender, champion: Contender) -> str | None:
    try:
        old = champion.model
    except (EvalgenError, OSError, ValueError, RuntimeError, SafetensorError):
        return "it is damaged, or was saved by another version of evalgen"
    new = challenger.model
    if not _declared(old.features, new.features):
        return "it needs features that are no longer declared"
    if not old.encoder.surfaces:
        return "it takes no account of the incoming order"
    if new.scrolled_only and not old.scrolled_only:
        return "it reads list length, which gives the outcome away in these logs"
    return None


def _walkover(why: str) -> Check:
    return Check(name="no_worse_than_champion", passed=True, detail=f"The champion yields: {why}.")
