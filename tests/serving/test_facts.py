"""The tables of items and users, from a dropped file to a served list and back into the logs."""

import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from pydantic_core import to_json

import evalgen
from evalgen.datasets.rows import predict
from evalgen.features.facts import FACTS, ITEMS, USERS, version_of
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.ranking.pyfunc import RankingModel, write_data
from evalgen.settings.serving import DefaultRules
from harness.servers import write_project
from serving.journal import Journal
from serving.source import packed_source
from tests.serving.helpers import FEATURES, PLAIN, WORLD, events, served

TABLES = {"items": ["items*"], "users": ["users*"], "click_wait_minutes": 0}
LOOK = [0.1 * n for n in range(WORLD.flavour.shape[1])]
ITEM_FACTS = [
    {"item_id": "i1", "price": 3.5, "category": "c1", "genres": ["g1", "g4"], "look": LOOK},
    {"item_id": "i2", "price": 80.0, "category": "c2", "genres": ["g0"], "look": LOOK[::-1]},
    {"item_id": "never 'shown'", "price": 9.0, "category": "c1", "genres": ["g2"], "look": LOOK},
]
BARE = {"user_id": "u1", "candidates": [{"item_id": item["item_id"]} for item in ITEM_FACTS]}
SPELT_OUT = {"user_id": "u1", "context": {"segment": "s2"}, "candidates": ITEM_FACTS}


class Shop:
    def __init__(self, root, features=FEATURES, live="new"):
        write_project(root, features, live, serving=PLAIN, logs=TABLES)
        self.project, self.facts = Project(root), root / "state" / FACTS
        self.project.logs.mkdir(exist_ok=True)

    def ingest(self, **tables):
        for name, rows in tables.items():
            pl.DataFrame(rows).write_parquet(self.project.logs / f"{name}.parquet")
        with Warehouse.open(self.project) as warehouse:
            assert warehouse.ingest().refused == {}
            return warehouse.db.sql("FROM impressions ORDER BY list_id, position").pl()

    def serve(self, body):
        """The decision, which is logged with a click."""
        decision = evalgen.load(self.project.root).serve(body, logged=True)
        journal = Journal(self.project.logs)
        journal.served(decision)
        journal.feedback({"list_id": decision.list_id, "item_id": decision.ranking.item_ids[0]})
        return decision


@pytest.fixture
def shop(make_project):
    shop = Shop(make_project())
    users = [{"user_id": "u1", "segment": "s2"}, {"user_id": "secret", "segment": "s1"}]
    shop.ingest(items=ITEM_FACTS, users=users)
    return shop


def priced(factor):
    return [item | {"price": factor * item["price"]} for item in ITEM_FACTS]


def used(deployment, name, body=BARE):
    return [item.get(name) for item in deployment.serve(body, logged=False).task.candidates]


def test_ids_alone_are_ranked_and_trained_on_as_if_the_tables_had_been_sent(shop):
    deployment, decision = evalgen.load(shop.project.root), shop.serve(BARE)
    assert decision.response()["items"] == deployment.rank(SPELT_OUT)["items"]
    assert deployment.score(BARE)["items"] == deployment.score(SPELT_OUT)["items"]
    rows = shop.ingest()
    assert rows["segment"].to_list() == ["s2"] * 3
    predicted = decision.ranking.click_probabilities
    assert predict(rows, decision.ranker) == pytest.approx(predicted, abs=1e-5)


def test_what_is_sent_wins_and_the_record_says_where_the_rest_came_from(shop):
    candidates = [{"item_id": "i1", "price": 1.0}, {"item_id": "i2", "category": None}]
    body = {"user_id": "u1", "candidates": [*candidates, {"item_id": "i3"}]}
    record = shop.serve(body).record()
    assert [(c["price"], c["category"]) for c in record["candidates"][:2]] == [
        (1, "c1"),
        (80, None),
    ]
    assert (record["filled"]["price"], record["from_table"]["price"]) == ([1, 2], [1])
    assert record["filled_from"] == "new"
    assert (record["context"], record["filled_context"]) == ({}, {"segment": "s2"})
    own = shop.serve(body | {"context": {"segment": "s0"}})
    assert own.task.context["segment"] == "s0" and "filled_context" not in own.record()


def test_filled_in_values_do_not_outlive_the_tables(shop):
    shop.serve(BARE)
    changed = [
        item | {"category": None, "look": None} if item["item_id"] == "i1" else item
        for item in priced(2)
    ]
    rows = shop.ingest(items=changed, users=[{"user_id": "u1", "segment": "s0"}]).sort("item_id")
    assert rows.select("price", "category", "segment").rows() == [
        (7, None, "s0"), (160, "c2", "s0"), (18, "c1", "s0")
    ]  # fmt: skip
    deployment = evalgen.load(shop.project.root)
    assert used(deployment, "category") == [None, "c2", "c1"]
    assert used(deployment, "look") == [None, LOOK[::-1], LOOK]


def test_a_running_service_follows_the_tables_and_erasures(shop):
    def record(body):
        client.post("/rank", json=body).raise_for_status()
        return events(shop.project.logs)[-1]

    with served(shop.project.root) as client:
        assert [item["price"] for item in record(BARE)["candidates"]] == [3.5, 80, 9]
        shop.ingest(items=priced(2))
        assert [item["price"] for item in record(BARE)["candidates"]] == [7, 160, 18]
        assert record(BARE | {"user_id": "secret"})["filled_context"] == {"segment": "s1"}
        with Warehouse.open(shop.project) as warehouse:
            warehouse.erase(["secret"])
        assert not any(b"secret" in file.read_bytes() for file in shop.facts.iterdir())
        (shop.project.logs / "served").rename(shop.project.root / "earlier")
        assert "filled_context" not in record(BARE | {"user_id": "secret"})
        assert record(BARE)["filled_context"] == {"segment": "s2"}


def test_a_fact_that_is_dated_ahead_waits_for_its_time(shop, monkeypatch):
    now = datetime.now(UTC)
    changes = [
        {"item_id": "i1", "timestamp": now + timedelta(days=days), "price": price}
        for days, price in ((-2, 4.0), (-1, 5.0), (1, 6.0), (2, 7.0))
    ]
    (shop.project.logs / "undated.csv").write_text("list_id,position,item_id,click\nr,1,i1,1\n")
    assert shop.ingest(items_dated=changes)["price"].to_list() == [5]
    deployment = evalgen.load(shop.project.root)
    for days, price in ((0, 5), (1.5, 6), (9, 7)):
        monkeypatch.setattr(time, "time", lambda days=days: now.timestamp() + 86_400 * days)
        assert (used(deployment, "price")[0], used(deployment, "category")[0]) == (price, "c1")


def test_a_damaged_file_leaves_the_catalogue_until_the_next_ingest(shop, caplog):
    deployment, file = evalgen.load(shop.project.root), shop.facts / ITEMS
    known = [deployment.catalogue.complete(item).get("price") for item in BARE["candidates"]]
    whole = file.read_bytes()
    for content in (None, b"", b"junk" * 2000, whole[:4096] + b"\xff" * (len(whole) - 4096)):
        assert used(deployment, "price") == [3.5, 80, 9]
        file.unlink() if content is None else file.write_bytes(content)
        assert used(deployment, "price") == used(deployment, "price") == known
        shop.ingest()
    assert used(deployment, "price") == [3.5, 80, 9]
    assert caplog.text.count("Run `evalgen ingest`") == 3


def test_only_a_changed_table_is_written_again_and_a_withdrawn_one_goes(shop):
    before = {name: version_of(shop.facts / name) for name in (ITEMS, USERS)}
    shop.serve(BARE)
    shop.ingest(items=priced(2))
    assert [name for name in before if version_of(shop.facts / name) != before[name]] == [ITEMS]
    with Warehouse.open(shop.project) as warehouse:
        warehouse.withdraw(shop.project.logs / "users.parquet")
    assert {file.stem for file in shop.facts.iterdir()} == {"items"}


def test_a_release_takes_no_value_of_another_kind_than_it_learnt(make_project):
    shop = Shop(make_project(), live="old")  # to which `layout` is a number, and `price` unknown
    shop.ingest(items=[{"item_id": "x", "layout": "wide", "price": 2.0}])
    decision = shop.serve({"candidates": [{"item_id": "x"}]})
    assert decision.task.candidates == [{"item_id": "x", "price": 2}]


def test_an_mlflow_model_keeps_the_facts_that_it_was_packed_with(shop, tmp_path):
    write_data(tmp_path, shop.project.releases / "new", DefaultRules())
    shop.ingest(items=priced(2))
    expected = evalgen.load(shop.project.root).rank(SPELT_OUT)["items"]
    assert RankingModel(tmp_path).predict(BARE)["items"] == expected


def test_a_bento_can_follow_a_folder_of_facts(shop, monkeypatch):
    packed = shop.project.root / "packed"
    write_data(packed, shop.project.releases / "new", DefaultRules())
    monkeypatch.setattr("serving.source.PACKED", packed)
    monkeypatch.setenv("EVALGEN_FACTS_DIR", str(shop.facts))
    deployment = packed_source().deployment
    shop.ingest(items=priced(2))
    assert used(deployment, "price") == [7, 160, 18]


def test_many_bare_ids_with_long_values_leave_a_short_line_that_ingest_reads(tmp_path):
    features = FEATURES.model_copy(update={"item": {"look": "vector", "blurb": "category"}})
    shop, ids = Shop(tmp_path, features, live=None), [f"i{n}" for n in range(1500)]
    look = [n / 7 for n in range(768)]
    shop.ingest(items={"item_id": ids, "look": [look] * 1500, "blurb": ["long " * 400] * 1500})
    decision = shop.serve({"k": 10, "candidates": [{"item_id": item} for item in ids]})
    assert len(to_json(decision.record())) < 250_000
    assert shop.ingest()["look"].to_list() == [look] * 10
