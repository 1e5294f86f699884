"""The study's steps. Each model is stored as it is trained, so a study that was cut off goes on."""

import time
from functools import cached_property
from pathlib import Path
from typing import get_args

from evalgen.errors import EvalgenError
from evalgen.evaluation import offline
from evalgen.evaluation.assessment import assess
from evalgen.evaluation.release_check import stored_judge
from evalgen.models.evaluator import Evaluator
from evalgen.models.generator import Generator
from evalgen.progress import say
from evalgen.releases.record import now
from evalgen.settings.training import EvaluatorName, GeneratorName, TrainingSettings
from evalgen.store import derive_latest, remember
from evalgen.study.held_out import HeldOutRequests
from evalgen.study.lists import StudyLists
from evalgen.study.positions import between_positions
from evalgen.study.results import EvaluatorResult, GeneratorResult, Patterns, Results
from evalgen.study.variety import best_patterns
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import FROM_LOGGED_CLICKS, train_generator

EVALUATORS, GENERATORS = (
    sorted(get_args(names), key=lambda name: name == "default")
    for names in (EvaluatorName, GeneratorName)
)

SELECTORS = ["bigrnn", "transformer"]
RESULT = "result.json"


class Study:
    """It takes the night's lists, split and A/B folds, and changes nothing that is released."""

    def __init__(self, lists: StudyLists) -> None:
        self.lists, self.dataset, self.settings = lists, lists.dataset, lists.project.settings

    @cached_property
    def patterns(self) -> Patterns | None:
        settings = self.settings
        return best_patterns(self.dataset.train, settings.features, settings.study.pattern_feature)

    @cached_property
    def evaluators(self) -> dict[str, EvaluatorResult]:
        return {
            name: EvaluatorResult.model_validate_json((self._evaluator(name) / RESULT).read_bytes())
            for name in EVALUATORS
        }

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """Generators and their selectors: the paper's, and then the default pair."""
        trained = [name for name, found in self.evaluators.items() if not found.not_trained]
        selectors = [name for name in trained if name in SELECTORS] or ["grnn"]
        pairs = [(generator, selector) for selector in selectors for generator in GENERATORS]
        return pairs + [("default", "default")] * ("default" in trained)

    @cached_property
    def trials(self) -> list[GeneratorResult]:
        return [self._trial(generator, selector) for generator, selector in self.pairs]

    def results(self) -> Results:
        train, gate = self.dataset.train, self.dataset.gate
        selectors = dict.fromkeys(selector for _, selector in self.pairs)
        attends = not self.evaluators["transformer"].not_trained
        transformer = self.evaluator("transformer") if attends else None
        return Results(
            split=self.dataset.split,
            evaluators=self.evaluators,
            position_only=offline.measure(offline.score(offline.PositionBaseline.fit(train), gate)),
            requests=self._requests.requests,
            trials=self.trials,
            logged=self._requests.logged(list(map(self.evaluator, selectors))),
            positions=between_positions(offline.read_shard(train[0]), transformer),
            patterns=self.patterns,
            finished=now(),
        )

    def evaluator(self, name: str) -> Evaluator:
        return Evaluator.load(self._evaluator(name))

    def generator(self, name: str, selector: str) -> Generator:
        """One that learns from logged clicks is the same for every selector."""
        teacher = self.pairs[0][1] if name in FROM_LOGGED_CLICKS else selector
        settings, dataset = self._training(teacher, name), self.dataset

        def fill(folder: Path) -> None:
            say(f"Training the generator {name} for {teacher}.")
            evaluator, whole = self.evaluator(teacher), dataset.train_candidates
            train_generator(evaluator, dataset.train, dataset.tune, settings, whole).save(folder)

        return Generator.load(
            derive_latest(self.lists.models / f"{name}-for-{teacher}", settings, fill)
        )

    @cached_property
    def _requests(self) -> HeldOutRequests:
        judge = stored_judge(self.lists.models / "judge", self.dataset, self.settings)
        return HeldOutRequests(self.dataset.gate, judge, self.patterns)

    def _evaluator(self, name: str) -> Path:
        settings, dataset, history = self._training(name), self.dataset, self.lists.history
        features, control = self.settings.features, self.settings.gate.control

        def train(folder: Path) -> EvaluatorResult:
            say(f"Training the evaluator {name}.")
            start = time.monotonic()
            try:
                model = train_evaluator(dataset.train, dataset.tune, features, settings, control)
            except EvalgenError as refusal:
                say(f"Warning: {name} is left out. {refusal}")
                return EvaluatorResult(not_trained=str(refusal))
            seconds = time.monotonic() - start
            model.save(folder)
            found = assess(model, dataset.split.folds, dataset, history)
            return EvaluatorResult(
                **found.measures.model_dump(),
                ab_correlation=found.gate.correlation,
                points=tuple(found.gate.points),
                training_seconds=seconds,
            )

        def fill(folder: Path) -> None:
            (folder / RESULT).write_text(train(folder).model_dump_json(), encoding="utf-8")

        return derive_latest(self.lists.models / name, (settings.evaluator, settings.seed), fill)

    def _trial(self, generator: str, selector: str) -> GeneratorResult:
        return remember(
            self.lists.models / f"{generator}-with-{selector}",
            (self._training(selector, generator), self.patterns),
            GeneratorResult,
            lambda: self._requests.run(
                self.generator(generator, selector), self.evaluator(selector)
            ),
        )

    def _training(self, evaluator: str, generator: str = "default") -> TrainingSettings:
        """The project's, for another pair of models."""
        settings = self.settings.training.model_dump()
        settings["evaluator"] |= {"name": evaluator}
        settings["generator"] |= {"name": generator, "search": "sampling", "lists": None}
        return TrainingSettings(**settings)
