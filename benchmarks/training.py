"""What training costs: its input, its id tables, and its way to a good loss.

Times are processor seconds on one thread. The logs are simulated.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from sklearn.metrics import log_loss
from torch import Tensor, nn

from evalgen.datasets.rows import encode_lists
from evalgen.features.base import MOST_EMBEDDED
from evalgen.models.cards import EvaluatorCard
from evalgen.models.evaluator import Evaluator
from evalgen.models.layers import EMBEDDING_DIM
from evalgen.models.network import Batch
from evalgen.settings.training import EvaluatorSettings
from evalgen.training.batches import Lists
from evalgen.training.counts import fill_counts
from evalgen.training.evaluator import untrained_evaluator
from evalgen.training.supervised import descend, fit, start_fitting
from harness.workloads import Workload

PLAIN_RATES, PLAIN_BATCH, PLAIN_PATIENCE = (3e-3, 1e-2), 256, 6
MOST_STEPS, TESTED_EVERY = 3000, 20
WIDTH = EvaluatorSettings().width


class Shards(NamedTuple):
    train: list[Path]
    tune: list[Path]
    test: pl.DataFrame


@contextmanager
def shards_of(workload: Workload) -> Iterator[Shards]:
    """A shard a day. The last day is for testing, and the one before it for tuning."""
    with TemporaryDirectory() as folder:
        workload.write_logs(logs := Path(folder, "logs"))
        *train, tune, test = sorted(logs.iterdir())
        yield Shards(train, [tune], pl.read_parquet(test))


class InMemory(Lists):
    """Lists whose batches are made once, and then handed out as they are."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.made: dict[int, list[list[Batch]]] = {}

    def batches(
        self, size: int, device: torch.device, rng: np.random.Generator | None = None
    ) -> Iterator[list[Batch]]:
        if size not in self.made:
            self.made[size] = list(super().batches(size, device, rng))
        return iter(self.made[size])


def input_overhead(workload: Workload, epochs: int = 2) -> float:
    """The default evaluator fed from Parquet shards, over the same loop on ready tensors."""
    settings = EvaluatorSettings(epochs=epochs)
    with shards_of(workload) as (train, _, _):
        card = untrained_evaluator(train, workload.features, settings).card
        info = card.data_info
        ready, none = InMemory(train, info), Lists([], info)
        fill_counts(Evaluator(card), ready)
        ready.made.clear()  # Those were made for counting, and so have no counts.

        def seconds(lists: Lists | None) -> float:
            evaluator, start = Evaluator(card), time.process_time()
            if lists is None:
                fill_counts(evaluator, lists := Lists(train, info))
            fit(evaluator.ensemble, lists, none, settings, seed=0)
            return time.process_time() - start

        seconds(ready)
        pairs = [(seconds(None), seconds(ready)) for _ in range(2)]
    return min(pair[0] for pair in pairs) / min(pair[1] for pair in pairs)


def table_overhead(name: str, steps: int = 300) -> float:
    """Steps with the largest id tables that there can be, over the same steps with small ones."""
    workload, settings = Workload(100_000, users=1000), EvaluatorSettings(name=name)
    with shards_of(workload) as (train, _, _):
        small = untrained_evaluator(train, workload.features, settings).card.model_dump()
        large = deepcopy(small)
        for side in ("context", "item"):
            few, many = (c["data_info"]["encoder"][side]["columns"][0] for c in (small, large))
            few["distinct"], many["distinct"] = 30, 1_000_000  # These size the hashed tables.
            many["vocabulary"] += map(str, range(MOST_EMBEDDED - len(many["vocabulary"])))

        def seconds(card: dict) -> float:
            evaluator = Evaluator(EvaluatorCard(**card))
            lists = Lists(train, evaluator.card.data_info)
            fill_counts(evaluator, lists)
            fitting = start_fitting(evaluator.ensemble, lists)
            list(descend(fitting, lists, settings, seed=0, last=steps))  # Time the later steps.
            start = time.process_time()
            list(descend(fitting, lists, settings, seed=0, last=2 * steps))
            return time.process_time() - start

        return seconds(large) / seconds(small)


class PlainBiGRNN(nn.Module):
    """The paper's Bi-GRNN as one would write it in torch, for lists of one length."""

    def __init__(self, users: list[int], items: list[int], numbers: int, slots: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, EMBEDDING_DIM) for size in users + items)
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.02)
        self.user = nn.Linear(len(users) * EMBEDDING_DIM, WIDTH)
        self.item = nn.Linear(len(items) * EMBEDDING_DIM + numbers, WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(slots, WIDTH))
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, users: Tensor, items: Tensor, numbers: Tensor) -> Tensor:
        columns = zip(self.tables, [*users.unbind(-1), *items.unbind(-1)], strict=True)
        vectors = [table(codes.clamp(max=table.num_embeddings - 1)) for table, codes in columns]
        user = self.user(torch.cat(vectors[: users.shape[-1]], -1)).tanh()
        item = self.item(torch.cat([*vectors[users.shape[-1] :], numbers], -1))
        hidden, _ = self.gru((item + self.positions).relu(), user.repeat(2, 1, 1))
        return self.head(hidden)[..., 0]


class Point(NamedTuple):
    loss: float
    seconds: float


def plain_curves(workload: Workload, shards: Shards) -> Iterator[list[Point]]:
    """Test losses after each half epoch, for each rate. Only the steps themselves are timed."""
    settings = EvaluatorSettings(name="mlp", members=1)
    encoder = untrained_evaluator(shards.train, workload.features, settings).encoder

    def tensors(rows: pl.DataFrame) -> list[Tensor]:
        lists = encode_lists(rows, encoder).inputs
        by_row = (lists.item_codes, lists.item_numbers, rows["click"].to_numpy()[:, None])
        shaped = (part.reshape(-1, workload.slots, part.shape[-1]) for part in by_row)
        return [torch.tensor(part) for part in (lists.context_codes, *shaped)]

    (*train, clicks), (*test, _) = tensors(pl.read_parquet(shards.train)), tensors(shards.test)
    sizes = [[len(c.vocabulary) + 2 for c in s.coded] for s in (encoder.context, encoder.item)]
    for rate in PLAIN_RATES:
        torch.manual_seed(0)
        model = PlainBiGRNN(*sizes, train[-1].shape[-1], workload.slots)
        optimiser = torch.optim.AdamW(model.parameters(), rate, fused=True)
        curve, seconds = [], 0.0
        while len(curve) < PLAIN_PATIENCE or min(curve) in curve[-PLAIN_PATIENCE:]:
            for half in torch.randperm(len(clicks)).chunk(2):
                start = time.process_time()
                for batch in half.split(PLAIN_BATCH):
                    logits, wanted = model(*(t[batch] for t in train)), clicks[batch, :, 0].float()
                    nn.functional.binary_cross_entropy_with_logits(logits, wanted).backward()
                    optimiser.step()
                    optimiser.zero_grad()
                seconds += time.process_time() - start
                with torch.no_grad():
                    predicted = model(*test).sigmoid().flatten()
                curve.append(Point(log_loss(shards.test["click"], predicted), seconds))
        yield curve


def default_seconds(workload: Workload, shards: Shards, loss: float) -> float:
    """From the shards to a test loss that low, with fitting the encoder, encoding and counting."""
    settings, start = EvaluatorSettings(), time.process_time()
    torch.manual_seed(0)
    evaluator = untrained_evaluator(shards.train, workload.features, settings)
    train = Lists(shards.train, evaluator.card.data_info)
    fill_counts(evaluator, train)
    fitting = start_fitting(evaluator.ensemble, train)
    for step, _ in descend(fitting, train, settings, seed=0, last=MOST_STEPS):
        if step % TESTED_EVERY == 0:
            evaluator.ensemble, seconds = fitting.current_average(), time.process_time() - start
            if log_loss(shards.test["click"], evaluator.predict(shards.test)) <= loss:
                return seconds
            start = time.process_time() - seconds
    return math.inf


def race(workload: Workload) -> tuple[Point, float]:
    """The plain Bi-GRNN's best loss at any rate, and the default's seconds to the same loss."""
    with shards_of(workload) as shards:
        best = min(point for curve in plain_curves(workload, shards) for point in curve)
        return best, default_seconds(workload, shards, best.loss)
