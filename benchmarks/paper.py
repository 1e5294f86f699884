"""The papers' results on simulated users: the study, then their online tests as A/B tests.

    python -m benchmarks.paper [--lists 60000] [--visits 8000] [--folder DIR]

`--folder` keeps the project, with the study's page in its `reports/`.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import duckdb
import numpy as np
import polars as pl
import typer

from evalgen.datasets.rows import encode_lists
from evalgen.evaluation.ab import analyse
from evalgen.evaluation.arms import summarise
from evalgen.features.arrays import Array
from evalgen.logs.init import create_project
from evalgen.models.evaluator import Evaluator
from evalgen.models.export import export_release
from evalgen.models.generator import Generator
from evalgen.project import SETTINGS_FILE, Project
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.search import propose, select
from evalgen.releases.lineage import latest
from evalgen.reports.page import figure
from evalgen.schema.evidence import ArmResult
from evalgen.settings.gate import GateSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.simulation.logs import offered_rows
from evalgen.simulation.policies import logging_policy
from evalgen.simulation.truth import fresh_requests, served_orders
from evalgen.study.comparison import results_of, stored_generator
from evalgen.study.orderings import orderings
from evalgen.study.results import Results
from orchestration.execute import execute

FRAMEWORKS = {
    "MLP": ("mlp_sl", 1),
    "GRNN": ("grnn_sl", 1),
    "Evaluator-Generator": ("grnn_sl", 20),
    "SetToSeq, simulated rewards": ("set2seq_rl", 1),
    "SetToSeq, logged rewards": ("set2seq_rl_logged", 1),
}
"""A generator, and the lists that the Bi-GRNN chooses from. One list is the greedy one."""
TESTS = [
    ("MLP", "logging policy", ""),
    ("GRNN", "MLP", "+1.75%"),
    ("Evaluator-Generator", "GRNN", "+2.44%"),
    ("SetToSeq, simulated rewards", "Evaluator-Generator", "-0.01%"),
    ("SetToSeq, logged rewards", "Evaluator-Generator", "-0.05%"),
    ("default", "Evaluator-Generator", ""),
    ("wide_deep", "wide", "+3.9%"),
    ("wide_deep", "deep", ""),
]
"""Treatment, control, and the gain that the paper reports."""


class Study:
    """What `evalgen study` left in a project."""

    def __init__(self, project: Project) -> None:
        assets = ("study_lists", "evaluator_comparison", "generator_comparison")
        self.lists, self.evaluators, self.generators = (latest(project, each) for each in assets)
        self.settings = project.settings

    def evaluator(self, name: str) -> Evaluator:
        return Evaluator.load(self.evaluators.trained[name])

    def generator(self, name: str, teacher: str) -> Generator:
        return stored_generator(name, self.evaluators.trained[teacher], self.lists, self.settings)


class Traffic:
    """Visits that no log holds, and the lists that each ranker would show them."""

    def __init__(self, world: World, visits: int, study: Study) -> None:
        self.world, self.study = world, study
        self.requests = fresh_requests(world, visits)
        visit = np.indices(self.requests.items.shape)[0].ravel()
        self.offered = offered_rows(world, self.requests).with_columns(list_id=visit)

    def generated(self, name: str, lists: int) -> Array:
        selector, generator = self.study.evaluator("bigrnn"), self.study.generator(name, "bigrnn")
        search = generator.search.model_copy(update={"lists": lists})
        encoded, rng = encode_lists(self.offered, selector.encoder), np.random.default_rng(0)
        visits, orders = np.arange(len(encoded.lengths)), []
        for batch in np.split(visits, visits[16::16]):
            lengths = np.full(len(batch), self.world.population.slots)
            requests = encoded.padded(batch, *encoded.rows_of(batch))
            ready = generator.prepare(selector, requests, lengths)
            orders.append(select(ready, propose(ready, search, rng))[0])
        return np.concatenate(orders)

    def sorted_by(self, name: str) -> Array:
        alone = self.offered.with_columns(list_id=pl.row_index())
        clicks = self.study.evaluator(name).predict(alone).reshape(self.requests.items.shape)
        return np.argsort(-clicks, axis=1)[:, : self.world.population.slots]

    def served_by_default(self, folder: Path) -> Array:
        models = self.study.evaluator("default"), self.study.generator("default", "default")
        export_release(folder, *models, self.study.lists.dataset.train)
        return served_orders(self.world, self.requests, Ranker.load(folder))

    def ab_test(self, treatment: Array, control: Array, rng: np.random.Generator) -> ArmResult:
        """Half of the users get each ranker, and the product's own statistics compare them."""
        treated = (rng.random(self.world.users) < 0.5)[self.requests.users]
        shown = np.where(treated[:, None], treatment, control)
        lists = pl.DataFrame(
            {
                "list_id": np.arange(len(shown)),
                "user_id": self.requests.users,
                "experiment": "test",
                "arm": np.where(treated, "treatment", "control"),
                "clicks": self.world.browse(self.requests, shown, rng)[0].sum(axis=1),
            }
        )
        db = duckdb.connect().register("visits", lists)
        return analyse(summarise(db, "FROM visits"), GateSettings()).arms[0]

    def truth(self, order: Array) -> Array:
        """The exact expected clicks, and the categories, of a list on average."""
        categories = self.world.category[np.take_along_axis(self.requests.items, order, axis=1)]
        coverage = np.mean([len(set(shown)) for shown in categories.tolist()])
        return np.array([self.world.expected_clicks(self.requests, order).mean(), coverage])


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for cells in [headings, ["---"] * len(headings), *rows]:
        print("|", " | ".join(cells), "|")
    print()


def print_study(study: Results) -> None:
    measures = ("auc", "seq_rmse", "seq_corr", "ab_correlation")
    print_table(
        ["Evaluator", "AUC", "SeqRMSE", "SeqCorr", "A/B correlation"],
        [
            [f"`{name}`", *(figure(getattr(found, measure), ".4f") for measure in measures)]
            for name, found in study.evaluators.items()
        ],
    )
    print_table(
        ["Generator", "Selector", "Greedy", "20", "40", "Judged: greedy", "20", "40"],
        [
            [f"`{t.generator}`", f"`{t.selector}`", *(figure(c) for _, c in [*t.own, *t.judged])]
            for t in study.trials
        ],
    )
    print_table(
        ["The paper finds", "Measure", "Here", "Holds"],
        [[o.claim, o.measure, o.figures, o.verdict] for o in orderings(study)],
    )


def print_online_tests(traffic: Traffic, scratch: Path) -> None:
    orders = {name: traffic.generated(*framework) for name, framework in FRAMEWORKS.items()}
    orders |= {name: traffic.sorted_by(name) for name in ("wide", "deep", "wide_deep")}
    orders["default"] = traffic.served_by_default(scratch / "release")
    orders["logging policy"] = logging_policy(traffic.world, traffic.requests)
    rng, rows = np.random.default_rng(0), []
    for treatment, control, reported in TESTS:
        observed = traffic.ab_test(orders[treatment], orders[control], rng).per_user
        clicks, coverage = traffic.truth(orders[treatment]) / traffic.truth(orders[control]) - 1
        exact = [f"{clicks:+.1%}", f"{coverage:+.1%}"]
        rows.append([f"{treatment} against {control}", reported, str(observed), *exact])
    print_table(["Test", "Paper", "Observed gain per user", "True gain", "Coverage"], rows)


def main(
    lists: Annotated[int, typer.Option(min=1000)] = 5000,
    visits: Annotated[int, typer.Option(min=100)] = 2000,
    population: Annotated[str, typer.Option(help=", ".join(POPULATIONS))] = "feed",
    folder: Path | None = None,
) -> None:
    world = World(POPULATIONS[population])
    with TemporaryDirectory() as scratch:
        root = (folder or Path(scratch) / "project").resolve()
        if not (root / SETTINGS_FILE).exists():
            (root / "logs").mkdir(parents=True)
            simulate_logs(world, lists).write_parquet(root / "logs" / "simulated.parquet")
            create_project(root, [root / "logs"], features=world.features)
        project = Project.find(root)
        execute(project, "study")
        study = Study(project)
        print_study(results_of(study.lists, study.evaluators, study.generators))
        print_online_tests(Traffic(world, visits, study), Path(scratch))


if __name__ == "__main__":
    typer.run(main)
