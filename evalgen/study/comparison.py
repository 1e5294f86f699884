"""The study's steps. Each model is stored as it is trained, so a study that was cut off goes on."""

import time
from pathlib import Path
from typing import get_args

from evalgen.errors import EvalgenError
from evalgen.evaluation import offline
from evalgen.evaluation.assessment import assess
from evalgen.evaluation.release_check import stored_judge
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.models.registry import method_of
from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.record import now
from evalgen.settings import Settings
from evalgen.settings.training import EvaluatorName, GeneratorName, TrainingSettings
from evalgen.store import derive_latest, fingerprint, remember
from evalgen.study.artifacts import EvaluatorComparison, GeneratorComparison, StudyLists
from evalgen.study.held_out import HeldOutRequests
from evalgen.study.positions import between_positions
from evalgen.study.results import EvaluatorResult, GeneratorResult, Results
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator

EVALUATORS, GENERATORS = (
    sorted(get_args(names), key=lambda name: name == "default")
    for names in (EvaluatorName, GeneratorName)
)

SELECTORS = ["bigrnn", "transformer"]
RESULT = "result.json"


def compare_evaluators(project: Project, lists: StudyLists) -> EvaluatorComparison:
    folders = {name: _evaluator(name, lists, project.settings) for name in EVALUATORS}
    results = {
        name: EvaluatorResult.model_validate_json((folder / RESULT).read_bytes())
        for name, folder in folders.items()
    }
    trained = {name: folders[name] for name, found in results.items() if not found.not_trained}
    transformer = Evaluator.load(trained["transformer"]) if "transformer" in trained else None
    train, gate = lists.dataset.train, lists.dataset.gate
    baseline = offline.PositionBaseline.fit(train, project.settings.features)
    return EvaluatorComparison(
        id=fingerprint(lists.id, [folder.name for folder in folders.values()]),
        results=results,
        trained=trained,
        position_only=offline.measure(offline.score(baseline, gate)),
        positions=between_positions(offline.read_shard(train[0]), transformer),
    )


def compare_generators(
    project: Project, lists: StudyLists, evaluators: EvaluatorComparison
) -> GeneratorComparison:
    """Each generator with each of the paper's selectors, and then the default pair."""
    settings, trained, dataset = project.settings, evaluators.trained, lists.dataset
    selectors = [name for name in trained if name in SELECTORS] or ["grnn"]
    pairs = [(generator, selector) for selector in selectors for generator in GENERATORS]
    pairs += [("default", "default")] * ("default" in trained)
    judge = stored_judge(lists.models / "judge", dataset, settings)
    requests = HeldOutRequests(dataset.gate, judge, lists.patterns)

    def result(name: str, selector: str) -> GeneratorResult:
        # One that learns from logged clicks is the same for every selector.
        teacher = trained[selectors[0] if method_of(name).learns_from_logs else selector]
        return remember(
            lists.models / f"{name}-with-{selector}",
            (_training(settings, selector, name), trained[selector].name, lists.patterns),
            GeneratorResult,
            lambda: requests.run(
                stored_generator(name, teacher, lists, settings), Evaluator.load(trained[selector])
            ),
        )

    results = [result(*pair) for pair in pairs]
    used = dict.fromkeys(trained[selector] for _, selector in pairs)
    return GeneratorComparison(
        id=fingerprint(results),
        results=results,
        requests=requests.requests,
        logged=requests.logged(list(map(Evaluator.load, used))),
    )


def results_of(
    lists: StudyLists, evaluators: EvaluatorComparison, generators: GeneratorComparison
) -> Results:
    return Results(
        split=lists.dataset.split,
        evaluators=evaluators.results,
        position_only=evaluators.position_only,
        requests=generators.requests,
        trials=generators.results,
        logged=generators.logged,
        positions=evaluators.positions,
        patterns=lists.patterns,
        finished=now(),
    )


def _evaluator(name: str, lists: StudyLists, settings: Settings) -> Path:
    training, dataset = _training(settings, name), lists.dataset

    def train(folder: Path) -> EvaluatorResult:
        say(f"Training the evaluator {name}.")
        start, features, control = time.monotonic(), settings.features, settings.gate.control
        try:
            model = train_evaluator(dataset.train, dataset.tune, features, training, control)
        except EvalgenError as refusal:
            say(f"Warning: {name} is left out. {refusal}")
            return EvaluatorResult(not_trained=str(refusal))
        seconds = time.monotonic() - start
        model.save(folder)
        found = assess(model, dataset.split.folds, dataset, lists.history)
        return EvaluatorResult(
            **found.measures.model_dump(),
            ab_correlation=found.gate.correlation,
            points=tuple(found.gate.points),
            training_seconds=seconds,
        )

    def fill(folder: Path) -> None:
        (folder / RESULT).write_text(train(folder).model_dump_json(), encoding="utf-8")

    return derive_latest(lists.models / name, (training.evaluator, training.seed), fill)


def stored_generator(name: str, teacher: Path, lists: StudyLists, settings: Settings) -> Generator:
    evaluator, dataset = Evaluator.load(teacher), lists.dataset
    taught_by = evaluator.card.settings.name
    training = _training(settings, taught_by, name)

    def fill(folder: Path) -> None:
        say(f"Training the generator {name} for {taught_by}.")
        whole = dataset.train_candidates
        train_generator(evaluator, dataset.train, dataset.tune, training, whole).save(folder)

    parent = lists.models / f"{name}-for-{taught_by}"
    return Generator.load(derive_latest(parent, (training, teacher.name), fill))


def _training(settings: Settings, evaluator: str, generator: str = "default") -> TrainingSettings:
    """The project's, for another pair of models."""
    training = settings.training.model_dump()
    training["evaluator"] |= {"name": evaluator}
    training["generator"] |= {"name": generator, "search": "sampling", "lists": None}
    return TrainingSettings(**training)
