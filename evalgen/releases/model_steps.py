"""The steps from datasets to a packed release. Each is a function from artifacts to an artifact.

What a step derives is stored, and found again as long as its inputs are the same. Torch is slow
to import, so only a step with work to do imports it.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.evaluation.assessment import assess
from evalgen.evaluation.release_check import check_release, stored_judge
from evalgen.progress import say
from evalgen.project import Project
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.release import MANIFEST, Manifest, checksum
from evalgen.releases import promotion
from evalgen.releases.artifacts import (
    ABHistory,
    Challenger,
    CheckedRanker,
    DataHealth,
    GateResult,
    ListDatasets,
    PackedRelease,
    PromotedEvaluator,
    TrainedGenerator,
)
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.prune import bento_series
from evalgen.releases.record import Record, Release, now
from evalgen.schema.evidence import Assessment, Check, ReleaseCheck
from evalgen.store import checksums, derive_latest, discard, fingerprint, remember, written_aside

BuildBento = Callable[[Path, str, str], str]
"""From the project's folder, a release and a series, to a bento's tag."""


def train_challenger(project: Project, lists: ListDatasets, days: DataHealth) -> Challenger:
    promotion.require_fit_logs(days.health)
    promotion.require_enough_lists(lists.dataset.split, days.health.why_unused)
    if days.health.unused:
        say(days.health.why_unused)
    folder = StoredEvaluator.train(project, lists.dataset).folder
    return Challenger(id=folder.name, folder=folder)


def assess_challenger(
    project: Project, challenger: Challenger, lists: ListDatasets, tests: ABHistory
) -> GateResult:
    new, dataset, history = challenger.stored, lists.dataset, tests.history
    inputs = (challenger.id, history.folder.name)
    assessment = remember(
        project.state / "assessments",
        inputs,
        Assessment,
        lambda: assess(new.model, new.folds, dataset, history),
    )
    champion, check = Record.read(project).champion, None
    if champion and champion.name != challenger.id:
        old = StoredEvaluator(project.root / champion.folder)
        check = remember(
            project.state / "champion_checks",
            (inputs, champion.name),
            Check,
            lambda: promotion.challenge(new, old, assessment.gate.verdict, dataset, history),
        )
    version = fingerprint(inputs, check is None or check.passed)
    return GateResult(id=version, assessment=assessment, champion_check=check)


def train_against(
    project: Project, promoted: PromotedEvaluator, lists: ListDatasets
) -> TrainedGenerator:
    training, goal, dataset = project.settings.training, project.settings.goal, lists.dataset

    def fill(folder: Path) -> None:
        from evalgen.training.generator import train_generator

        say("Training the generator.")
        evaluator, whole = promoted.stored.model, dataset.train_candidates
        train_generator(evaluator, dataset.train, dataset.tune, training, whole, goal).save(folder)

    inputs = (promoted.champion.name, training.generator, goal)
    folder = derive_latest(project.state / "generators", inputs, fill)
    return TrainedGenerator(id=folder.name, folder=folder)


def check_ranker(
    project: Project, generator: TrainedGenerator, promoted: PromotedEvaluator, lists: ListDatasets
) -> CheckedRanker:
    """Export the generator with its selector, and have a judge score what was exported."""
    folder = _export(project, generator, promoted, lists)
    digest, record = checksum((folder / MANIFEST).read_bytes()), Record.read(project)
    trade_off = Manifest.read(folder).trade_off
    # Once this ranker is live, its rival is still the release that it was checked against.
    is_live = record.live_release and record.live_release.ranker == digest
    rival = record.previous if is_live else record.live

    def judge() -> ReleaseCheck:
        model = stored_judge(project.state / "judges", lists.dataset, project.settings)
        live = _rival_ranker(project, rival) if rival else None
        ranker = Ranker.load(folder)
        prices = trade_off.chosen.weights if trade_off else None
        return check_release(model, lists.dataset, ranker, live, project.settings.goal, prices)

    check = remember(project.state / "release_checks", (folder.name, rival), ReleaseCheck, judge)
    version = fingerprint(folder.name, check.passed)
    return CheckedRanker(
        id=version, folder=folder, checksum=digest, check=check, trade_off=trade_off
    )


def pack(
    project: Project, ranker: CheckedRanker, promoted: PromotedEvaluator, build_bento: BuildBento
) -> PackedRelease:
    """The release's folder and its bento. They are not live until the record says so."""
    promotion.require_no_worse(ranker.check)
    with Record.editing(project) as record:  # stored, so that a new project's name lasts
        live, own = record.live_release, bento_series(project, record)
    same = live if live and live.ranker == ranker.checksum else None  # It is no new release.
    folder = project.releases / (same.name if same else fingerprint(ranker.checksum))
    _copy_release(ranker.folder, folder)
    series = same.series if same else own  # a move changes no tag
    release = Release(
        name=folder.name,
        created=now(),
        bento=build_bento(project.root, folder.name, series),
        series=series,
        ranker=ranker.checksum,
        champion=promoted.champion,
        judged_gain=ranker.check.over_logged,
        judged=ranker.check.outcomes,
        on_stand_ins=not ranker.check.whole_sets,
    )
    return PackedRelease(id=release.bento, folder=folder, release=release)


def _export(
    project: Project, generator: TrainedGenerator, promoted: PromotedEvaluator, lists: ListDatasets
) -> Path:
    def fill(folder: Path) -> None:
        from evalgen.models.export import export_release
        from evalgen.models.generator import Generator

        say("Exporting the ranker.")
        shards = lists.dataset.train + lists.dataset.tune + lists.dataset.gate
        export_release(folder, promoted.stored.model, Generator.load(generator.folder), shards)

    return derive_latest(project.state / "rankers", generator.id, fill)


def _rival_ranker(project: Project, release: str) -> Ranker | None:
    """The ranker in a release's folder, unless it can no longer rank today's lists."""
    try:
        ranker = Ranker.load(project.root / release)
    except EvalgenError as damage:
        say(f"Warning: the new ranker is not compared with the live one. {damage}")
        return None
    return ranker if project.settings.features.include(ranker.features) else None


def _copy_release(ranker: Path, release: Path) -> None:
    """Unless it is there already, and sound."""
    if release.exists():
        if checksums(release) == checksums(ranker):
            return
        say(f"Warning: release {release.name} is damaged. Writing the release again.")
        discard(release)
    with written_aside(release) as aside:
        shutil.copytree(ranker, aside)
