"""What `init` makes of a log's columns, and what `run` refuses."""

import numpy as np
import polars as pl
import pytest

from evalgen.errors import EvalgenError
from evalgen.logs.init import create_project
from evalgen.logs.leaks import refuse_leaks
from evalgen.project import Project
from evalgen.schema.columns import Features
from tests.logs.samples import CLEAN, Shop

LISTS, LENGTH = 600, 4


def export():
    """A shop's export, with a column of every sort."""
    chance = np.random.default_rng(0)
    size = LISTS * LENGTH
    lists, ranks = np.divmod(np.arange(size), LENGTH)
    items, score = chance.integers(60, size=size), chance.random(size)
    click = chance.random(size) < 0.6 * score**3
    popularity = chance.permutation(1 / np.arange(1, 41))
    return pl.DataFrame({
        "Request ID": lists, "RANK": ranks, "productId": items,
        "Clicked": np.where(click, "yes", "no"),
        "Event Time": 1772352000 + lists, "visitor-id": lists % 150,
        "ab_test": "t", "Variant": np.where(lists % 2, "new", "Baseline"),
        "device": np.where(lists % 3, "phone", "desk"),
        "x17": chance.choice(40, LISTS, p=popularity / popularity.sum())[lists],
        "age": 20 + lists % 150 // 3, "score": score, "stock": items * 3, "brand_id": items % 7,
        "zip": [f"{item % 5:05}" for item in items],
        "badge": np.where(chance.random(size) < 0.01, "sale", ""),
        "genres": [f"g{item % 4};h{item % 5}" for item in items],
        "look": [f"[{item / 7:.2f}, {item / 9:.2f}]" for item in items],
        "purchases_30d": items % 11, 'a"b\n# [c]': items % 2,
        "blurb": [f"a fine thing, number {item} of many" for item in items],
        "event_uuid": [f"e{n}" for n in range(size)], "row": np.arange(size),
        "trace": [f"t{n}" for n in lists], "idx": ranks + 1, "shop": "main",
        "loaded": [f"2026-03-0{1 + n % 3}" for n in lists],
        "secs": click * chance.integers(1, 99, size), "gaze": chance.random(size) + 5 * click,
        "kept": click & (chance.random(size) < 0.1),
        "action": np.where(click, chance.choice(["a", "b"], size), chance.choice(["c", "d"], size)),
        "hits": np.bincount(lists, click)[lists], "purchase": np.arange(size) == click.argmax(),
    })  # fmt: skip


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    export().write_csv(root / "export.csv")
    return create_project(root, [root / "export.csv"])


def test_columns_go_by_their_usual_names(made):
    assert made.settings.logs.paths == ["export.csv"]
    assert made.settings.logs.columns == {
        "list_id": "Request ID", "position": "RANK", "item_id": "productId", "click": "Clicked",
        "timestamp": "Event Time", "user_id": "visitor-id", "experiment": "ab_test",
        "arm": "Variant",
    }  # fmt: skip
    assert made.settings.gate.control == "Baseline"


def test_features_get_their_scope_and_kind(made):
    assert made.settings.features == Features(
        context={"device": "category", "x17": "category", "age": "number"},
        item={
            "score": "number", "stock": "number", "brand_id": "category", "zip": "category",
            "badge": "category", "genres": "tags", "look": "vector", "purchases_30d": "number",
            'a"b\n# [c]': "number",
        },
    )  # fmt: skip


def test_what_is_left_out_is_explained(made):
    text = (made.root / "evalgen.toml").read_text()
    reasons = {
        "blurb": "it is free text", "event_uuid": "it is an id", "trace": "it is an id",
        "row": "it numbers the rows", "idx": "it is a copy of the position",
        "shop": "it never varies", "loaded": "it is a date",
    }  # fmt: skip
    leaks = ["gaze", "action", "hits"]
    assert made.settings.logs.guardrails == ["secs", "kept", "purchase"]
    reasons |= dict.fromkeys(leaks, "it gives the outcome away")
    assert [name for name, why in reasons.items() if f"{name!r}: {why}" not in text] == []


def test_run_accepts_what_init_chose_and_refuses_leaks(made, tmp_path):
    leaks = {"secs": "number", "gaze": "number", "kept": "category", "action": "category"}
    text = (made.root / "evalgen.toml").read_text()
    text = text.replace('"secs", "kept", ', "")
    text = text.replace("[features.context]", '[features.context]\nhits = "number"')
    text = text.replace(
        "[features.item]",
        "\n".join(["[features.item]", *(f'{n} = "{k}"' for n, k in leaks.items())]),
    )
    shop = Shop(tmp_path, text.replace("[logs]", '[logs]\nknown_before_click = ["gaze"]'))
    shop.drop("log.csv", export().write_csv())
    assert shop.ingest().totals.lists == LISTS
    assert shop.rows["genres"].list.len().min() == 2
    with shop.open() as warehouse:
        refuse_leaks(warehouse, made.settings.features)
        refuse_leaks(warehouse, Features(item={"gaze": leaks.pop("gaze")}))
        for leak in (
            Features(context={"hits": "number"}),
            *(Features(item={n: k}) for n, k in leaks.items()),
        ):
            with pytest.raises(EvalgenError, match=f"{min(leak.kinds)!r} gives the outcome away"):
                refuse_leaks(warehouse, leak)


def test_a_missing_column_lists_those_seen_and_can_be_named(tmp_path, evalgen):
    (tmp_path / "a.csv").write_text(CLEAN.replace("list_id", "Anfrage"), encoding="utf-8")
    variant = CLEAN.replace("category", "variant").replace("\nr", "\ns")
    (tmp_path / "b.csv").write_text(variant, encoding="utf-8")
    init = ("init", tmp_path / "p", "--logs", tmp_path / "a.csv", tmp_path / "b.csv")
    code, _, said = evalgen(*init)
    assert code == 1 and "no list_id column" in said and "'Anfrage', 'timestamp'" in said
    assert evalgen(*init, "--column", "list=Anfrage")[0] == 2
    assert "none called" in evalgen(*init, "--column", "list_id=Typo")[2]
    assert evalgen(*init, "--column", "list_id=Anfrage")[0] == 0
    settings = Project(tmp_path / "p").settings
    assert (settings.logs.columns, len(settings.logs.paths)) == ({"list_id": "Anfrage"}, 2)
    assert "variant" in settings.features.item
    assert "already a project" in evalgen(*init)[2]
