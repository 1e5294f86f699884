"""What reaches no list is counted, by `ingest` and by `status`."""

import json
import subprocess
import sys

import duckdb
import pytest

from tests.logs.samples import CLEAN, FEATURES, INPUTS, csv_of


@pytest.fixture
def said(evalgen, tmp_path):
    """Ingest's exit code, and what it and `status` say."""

    def said(case):
        evalgen("init", tmp_path, "--logs", INPUTS / case)
        code, _, ingest = evalgen("ingest", "--project", tmp_path)
        return code, ingest, evalgen("status", "--project", tmp_path)[1]

    return said


@pytest.mark.parametrize(
    ("case", "code", "sentence"),
    [
        ("clicks-carry-other-list-id", 0, "57 of 64 clicks match no shown item"),
        ("clicks-with-empty-list", 0, "Skipped 12 clicks that name no list"),
        ("click-positions-off-by-one", 1, "clicks.csv count from 1 and those in"),
    ],
)
def test_awkward_clicks(case, code, sentence, said):
    found, *texts = said(case)
    assert found == code and all(sentence in text for text in texts)


@pytest.mark.parametrize(("shown", "clicked"), [(0, 0), (1, 1), (0, 1), (1, 0)])
@pytest.mark.parametrize("clicks_first", [False, True])
def test_clicks_must_count_as_their_lists_do(shown, clicked, clicks_first, shop):
    """Nobody clicks the last slot, so every click would match one."""
    shop.configure('[logs]\nclicks = ["clicks.csv"]')
    shop.drop(
        "clicks.csv", csv_of((f"{n},{clicked + n % 2}" for n in range(50)), "list_id,position")
    )
    if clicks_first:
        shop.ingest()
    rows = (f"{n},{shown + slot},i{slot}" for n in range(50) for slot in range(5))
    shop.drop("lists.csv", csv_of(rows, "list_id,position,item_id"))
    shop.ingest()
    assert shop.rows.filter("click")["item_id"].value_counts(sort=True)["count"].to_list() == (
        [25, 25] if shown == clicked else []
    )
    assert any(f"count from {clicked}" in why for why in shop.refused.values()) == (
        shown != clicked
    )


def test_tables_and_other_files(shop, evalgen):
    shop.configure(FEATURES + '[logs]\nitems = ["items.csv"]')
    shop.drop("log.csv", CLEAN)
    shop.drop("items.csv", "item_id,price\ni3,1\nI4,2\nSKU-5,3\n")
    others = [shop.drop(name, "words") for name in ("README.md", "more/dump", "old.xlsx")]
    ingest = evalgen("ingest", "--project", shop.root)[2]
    assert "2 of 3 rows in the tables of items match no logged item" in ingest
    assert all(file.name in ingest for file in others)
    logs = json.loads(evalgen("status", "--json", "--project", shop.root)[1])["logs"]
    assert (len(logs["passed_over"]), logs["table_rows"]) == (3, {"item": [2, 3]})


def test_a_warehouse_that_is_open_elsewhere_is_no_fault_of_the_disk(shop):
    file = shop.ingest().root / "state/warehouse/warehouse.duckdb"
    with duckdb.connect(file):
        command = [sys.executable, "-m", "orchestration.cli", "ingest", "--project", shop.root]
        said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "Another program has the database" in said and "disk" not in said
