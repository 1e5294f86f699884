import shutil

import polars as pl
import pytest

from evalgen.models.export import export_release
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import simulate_logs
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator
from harness.servers import write_project
from tests.serving.helpers import FEATURES, OLD_FEATURES, WORLD


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Two barely trained releases: `new` of the default models, and `old` of the paper's."""
    folder = tmp_path_factory.mktemp("releases")
    rows = simulate_logs(WORLD, 400, tests=0)
    item = rows["item_id"].str.slice(1).cast(int)
    rows = rows.with_columns(
        genres=pl.Series([[f"g{i % 3}", f"g{3 + i % 4}"] for i in item]),
        look=pl.Series(WORLD.flavour[item].tolist()),
        shelf=(item % 5).cast(str),
    )
    as_before = rows.with_columns(layout=pl.col("layout").str.slice(1).cast(float))
    for name, logs, features, evaluator, generator, search in (
        ("new", rows, FEATURES, "default", "default", "sampling"),
        ("old", as_before, OLD_FEATURES, "bigrnn", "grnn_sl", "beam"),
    ):
        shards = [tmp_path_factory.mktemp(name) / "lists.parquet"]
        logs.write_parquet(shards[0])
        settings = TrainingSettings(
            evaluator={"name": evaluator, "members": 1, "width": 16, "epochs": 1},
            generator={"name": generator, "width": 16, "steps": 5, "search": search, "lists": 4},
        )
        model = train_evaluator(shards, [], features, settings)
        policy = train_generator(model, shards, [], settings)
        # On so little evidence it would keep the incoming order, like a holdout.
        bold = policy.search.model_copy(update={"incoming_margin": -0.5})
        policy.card = policy.card.model_copy(update={"search": bold})
        export_release(folder / name, model, policy, shards)
    return folder


@pytest.fixture(scope="session")
def make_project(releases, tmp_path_factory):
    def make(live="new", **serving):
        root = tmp_path_factory.mktemp("project")
        shutil.copytree(releases, root / "state" / "releases")
        write_project(root, FEATURES, live, serving=serving)
        return root

    return make
