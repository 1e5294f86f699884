"""The baselines for speed: the paper's method in batched eager torch, and LightGBM with a DPP."""

import json
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl
import pyversity
import torch
from torch import Tensor, nn

from benchmarks.peers import Trees
from evalgen.simulation.world import World

Body = dict[str, Any]
WIDTH, EMBEDDING, SAMPLES, TEMPERATURE = 64, 16, 20, 0.1


class PaperMethod(nn.Module):
    """A GRNN samples 20 lists, all at once, and a Bi-GRNN picks one.

    The weights are random, which costs the same. Both networks share one set of embeddings, and
    each item's input is worked out once a slot, not once a sample.
    """

    def __init__(self) -> None:
        super().__init__()
        sizes = {"user_id": World.users, "segment": 6, "item_id": World.items}
        sizes |= {"category": 12, "layout": 6}
        self.codes = {
            name: {f"{name[0]}{code}": code + 1 for code in range(size)}
            for name, size in sizes.items()
        }
        self.embeddings = nn.ModuleDict(
            {n: nn.Embedding(s + 1, EMBEDDING) for n, s in sizes.items()}
        )
        self.user, self.item = nn.Linear(2 * EMBEDDING, WIDTH), nn.Linear(3 * EMBEDDING + 2, WIDTH)
        self.positions = nn.Embedding(500, WIDTH)
        self.cell = nn.GRUCell(WIDTH, WIDTH)
        self.selector = nn.GRU(WIDTH, WIDTH, batch_first=True, bidirectional=True)
        self.generator_head, self.selector_head = (
            nn.Sequential(nn.Linear(size, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1), nn.Sigmoid())
            for size in (WIDTH, 2 * WIDTH)
        )

    @torch.inference_mode()
    def rank(self, user_id: str, context: Body, candidates: list[Body], k: int) -> list[Body]:
        user = self._embed([{"user_id": user_id, **context}], "user_id", "segment")
        numbers = torch.tensor([[item["price"] / 50, item["score"]] for item in candidates])
        items = torch.cat([self._embed(candidates, "item_id", "category", "layout"), numbers], 1)
        user, items = self.user(user).tanh(), self.item(items)
        lists = self._sample(user, items, k)
        inputs = (items[lists] + self.positions.weight[:k]).relu()
        hidden, _ = self.selector(inputs, user.expand(2, SAMPLES, -1).contiguous())
        clicks = self.selector_head(hidden)[..., 0]
        best = clicks.sum(1).argmax()
        return _items(candidates, lists[best].tolist(), clicks[best].tolist())

    def _sample(self, user: Tensor, items: Tensor, k: int) -> Tensor:
        count, samples = len(items), torch.arange(SAMPLES)
        state, free = user.expand(SAMPLES, -1), torch.ones(SAMPLES, count, dtype=torch.bool)
        chosen = []
        for slot in range(k):
            inputs = (items + self.positions.weight[slot]).relu().repeat(SAMPLES, 1)
            states = self.cell(inputs, state.repeat_interleave(count, 0)).view(SAMPLES, count, -1)
            scores = self.generator_head(states)[..., 0] * free
            scores = (scores - scores.sum(1, keepdim=True) / (count - slot)) * free
            logits = nn.functional.normalize(scores, dim=1) / TEMPERATURE
            taken = logits.masked_fill(~free, -torch.inf).softmax(1).multinomial(1)[:, 0]
            state, free[samples, taken] = states[samples, taken], False
            chosen.append(taken)
        return torch.stack(chosen, 1)

    def _embed(self, records: list[Body], *names: str) -> Tensor:
        codes = {n: [self.codes[n].get(record[n], 0) for record in records] for n in names}
        return torch.cat([self.embeddings[n](torch.tensor(codes[n])) for n in names], 1)


class TreesWithDPP:
    """`Trees` as one would serve it: its statistics in dicts, one prediction a candidate."""

    def __init__(self, folder: Path) -> None:
        self.booster = lightgbm.Booster(model_file=folder / "trees.txt")
        saved = json.loads((folder / "tables.json").read_text())
        self.small, self.numbers = saved["small"], saved["numbers"]
        self.tables = [
            (key, {tuple(row[:-3]): row[-3:] for row in rows}) for key, rows in saved["tables"]
        ]

    @staticmethod
    def save(trees: Trees, folder: Path) -> None:
        rate = (pl.col("click") + 2) / (pl.col("_expected") + 2)
        tables = [
            (key, tally.group_by(key).sum().select(*key, rate, "_expected", "_shown").rows())
            for key, tally in zip(trees.keys, trees.tallies, strict=True)
        ]
        small = {n: {v: code for code, v in enumerate(values)} for n, values in trees.small.items()}
        numbers = [name for name, kind in trees.kinds.items() if kind == "number"]
        saved = {"small": small, "numbers": numbers, "tables": tables}
        (folder / "tables.json").write_text(json.dumps(saved))
        trees.booster.save_model(folder / "trees.txt")

    def rank(self, user_id: str, context: Body, candidates: list[Body], k: int) -> list[Body]:
        records = [{"user_id": user_id, **context, **item} for item in candidates]
        columns = {name: [record[name] for record in records] for name in records[0]}
        codes = {name: [*map(table.get, columns[name])] for name, table in self.small.items()}
        matrix = [[1] * len(records), *codes.values(), *map(columns.get, self.numbers)]
        for key, table in self.tables:
            keys = zip(*map(columns.get, key), strict=True)
            matrix += zip(*(table.get(each, (1, 0, 0)) for each in keys), strict=True)
        scores = self.booster.predict(np.array(matrix, np.float32).T, num_threads=1)
        topics = np.eye(len(self.small["category"]))[codes["category"]]
        looks = np.hstack([topics, 0.5 * np.eye(len(records))])
        order = pyversity.diversify(looks, scores, k, "dpp", 0.5).indices.tolist()
        return _items(candidates, order, scores[order].tolist())


def _items(candidates: list[Body], order: list[int], clicks: list[float]) -> list[Body]:
    return [
        {"item_id": candidates[index]["item_id"], "position": slot, "click_probability": chance}
        for slot, (index, chance) in enumerate(zip(order, clicks, strict=True), 1)
    ]
