"""Small logs and projects, built by hand."""

import json
import time
from pathlib import Path

import polars as pl

from evalgen.logs.quarantine import faults
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project

INPUTS = Path(__file__).parent / "inputs"
CLEAN = (INPUTS / "clean" / "log.csv").read_text(encoding="utf-8")
HEADER, *LINES = CLEAN.splitlines()
FEATURES = '[features.item]\ncategory = "category"\nprice = "number"\n'


def clean_frame():
    return pl.read_csv(INPUTS / "clean" / "log.csv")


def csv_of(lines, header=HEADER):
    return "\n".join([header, *lines]) + "\n"


def jsonl_of(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def served(list_id, minutes_ago, **more):
    candidates = [{"item_id": item, "price": n, "category": None} for n, item in enumerate("abc")]
    return {
        "event": "served", "list_id": list_id,
        "timestamp": int(time.time() - 60 * minutes_ago) * 1000,
        "user_id": "u", "release": "v1", "experiment": None, "arm": None, "traffic": "ranked",
        "context": {"query": "q"}, "candidates": candidates, "shown": [2, 0],
    } | more  # fmt: skip


def click(list_id, item_id="a"):
    return {"event": "feedback", "list_id": list_id, "item_id": item_id, "timestamp": 0}


class Shop:
    """A project folder, used as a person would use it."""

    def __init__(self, root, settings=FEATURES):
        self.root = root
        (root / "logs").mkdir(parents=True, exist_ok=True)
        self.configure(settings)

    def configure(self, settings):
        (self.root / "evalgen.toml").write_text(settings, encoding="utf-8")

    def drop(self, name, content):
        file = self.root / "logs" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def open(self):
        return Warehouse.open(Project(self.root))

    def ingest(self):
        with self.open() as warehouse:
            report = warehouse.ingest()
            self.loaded, self.refused = report.loaded, report.refused
            self.totals, self.version = warehouse.totals(), warehouse.version
            self.rows = warehouse.db.sql("FROM impressions ORDER BY list_id, position").pl()
            self.lists = warehouse.db.sql("FROM lists ORDER BY list_id").pl()
            self.faults = faults(warehouse)
        assert self.totals.rows == len(self.rows)
        assert self.totals.clicks == self.rows["click"].sum()
        assert self.totals.items == self.rows["item_id"].n_unique()
        return self

    def column(self, name, list_id):
        return self.rows.filter(list_id=list_id)[name].to_list()
