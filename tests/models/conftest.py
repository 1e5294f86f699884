from functools import cache

import numpy as np
import polars as pl
import pytest

from evalgen.schema.columns import Features
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.training.evaluator import train_evaluator
from evalgen.training.generator import train_generator

EVERY_KIND = Features(
    context={"segment": "category", "interests": "tags", "hour": "number", "taste": "vector"},
    item={"category": "category", "genres": "tags", "score": "number", "look": "vector"},
)


class Workshop:
    """Small logs, and the models trained on them, each made once."""

    def __init__(self, rows, features, folder):
        self.features = features
        self.rows = rows.select(
            "list_id", "position", "item_id", "click", "timestamp", *self._optional()
        )
        self.shards = [folder / "lists.parquet"]
        self.rows.write_parquet(self.shards[0])
        self.evaluator, self.generator = cache(self._evaluator), cache(self._generator)

    def settings(self, evaluator="default", generator="default", steps=8, **more):
        return TrainingSettings(
            evaluator={"name": evaluator, "members": 1, "width": 16, "epochs": 1} | more,
            generator={"name": generator, "width": 16, "steps": steps, "search": "greedy"},
        )

    def list_of(self, length):
        """One user's list of distinct items."""
        items = self.rows.unique("item_id", maintain_order=True).head(length)
        context = [name for name in self._optional() if name not in self.features.item]
        return items.with_columns(
            *(pl.col(name).first() for name in context),
            list_id=pl.lit(f"of {length}"),
            position=pl.int_range(1, length + 1),
        )

    def _optional(self):
        return ["user_id", *self.features.kinds] if self.features.kinds else []

    def _evaluator(self, name, **more):
        return train_evaluator(self.shards, [], self.features, self.settings(name, **more))

    def _generator(self, name, evaluator="default"):
        settings = self.settings(evaluator, name)
        return train_generator(self.evaluator(evaluator), self.shards, [], settings)


@pytest.fixture(scope="session")
def logs():
    """Every kind of feature, each missing for a tenth of the items or users."""
    world = World(POPULATIONS["feed"], items=80, users=15)
    rows = simulate_logs(world, 400, tests=0)
    user, item = (rows[name].str.slice(1).cast(int).to_numpy() for name in ("user_id", "item_id"))
    rows = rows.with_columns(
        interests=pl.Series([[f"t{u % 3}", f"t{3 + u % 4}"] for u in user]),
        hour=user * 1.5,
        taste=pl.Series(world.taste[user].tolist()),
        genres=pl.Series([[f"g{g}" for g in range(i % 5, i % 5 + i % 4)] for i in item]),
        look=pl.Series(world.flavour[item].tolist()),
    )
    for names, owner in ((EVERY_KIND.context, user), (EVERY_KIND.item, item)):
        for place, name in enumerate(names):
            rows = rows.with_columns(pl.when(pl.Series(np.mod(owner, 10) != place)).then(name))
    return rows


@pytest.fixture(scope="session")
def rich(logs, tmp_path_factory):
    return Workshop(logs, EVERY_KIND, tmp_path_factory.mktemp("rich"))


@pytest.fixture(scope="session")
def bare(logs, tmp_path_factory):
    """No user and no declared feature."""
    return Workshop(logs, Features(), tmp_path_factory.mktemp("bare"))


@pytest.fixture(params=["rich", "bare"])
def workshop(request):
    return request.getfixturevalue(request.param)
