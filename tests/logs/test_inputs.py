"""Awkward logs, through `init` and `ingest` with no setting edited."""

import json

import pytest

from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from tests.logs.samples import INPUTS

CASES = json.loads((INPUTS / "expected.json").read_text())
SIGNS = {
    "page-two-restarts": "Positions repeat within 10 of 40 lists, and 'page' tells the rows apart",
    "padded-slates": "The item '0' repeats at the end of 40 of 60 lists",
    "event-type-column": "'event' looks like an event type ('click', 'impression')",
    "ubi-events": "'action_name' looks like an event type",
    "ga4-export": "'event_name' looks like an event type",
    "mind-with-header": "'impressions' joins each item to its click",
}
"""What `init` says of the cases that need a query."""
SAID = {
    "leaky-column": "'dwell_seconds' as an outcome",
    "control-arm-is-null": "30 lists of 't1' have no arm",
    "no-list-id-column": "each row is taken as one list",
}
SKIPPED = {
    "clicks-with-empty-list": [("clicks that name no list", 12)],
    "lists-among-other-sessions": [("rows that show no item", 80)],
}
USUAL = {"price": "number", "category": "category"}
BRAND = {"brand_id": "category", "brand_flag": "category"}
FEATURES = {
    "events": {"price": "number"},
    "pandas-spelt-categories": BRAND,
    "users-in-both-arms": BRAND,
    "context-that-rarely-varies": USUAL | {"hotel_country": "category"},
    "lists-among-other-sessions": {"prices": "number"},
    "no-list-id-column": {},
}


@pytest.fixture
def init(evalgen, tmp_path):
    def init(case, *more):
        options = CASES[case].get("options", [])
        return evalgen("init", tmp_path, "--logs", INPUTS / case, *options, *more)[::2]

    return init


@pytest.mark.parametrize("case", [c for c in CASES if "totals" in CASES[c] and c not in SIGNS])
def test_totals(case, tmp_path, init, evalgen):
    code, said = init(case)
    assert code == 0 and "looks wrong" not in said
    assert [name for name, words in SAID.items() if words in said] == [case] * (case in SAID)
    assert ('control = ""' in said) == (case == "control-arm-is-null")
    code, out, _ = evalgen("ingest", "--json", "--project", tmp_path)
    expected, totals = {"quarantined_lists": 0} | CASES[case]["totals"], json.loads(out)
    assert (code, {name: totals[name] for name in expected}) == (0, expected)
    project = Project(tmp_path)
    features = {name.lower(): kind for name, kind in project.settings.features.item.items()}
    assert features == FEATURES.get(case, USUAL)
    with Warehouse.open(project) as warehouse:
        skipped = warehouse.db.sql("SELECT reason, count FROM skipped").fetchall()
        assert skipped == SKIPPED.get(case, [])
        if case == "backslash-n-nulls":
            assert r"\N" not in warehouse.db.sql("FROM lists").pl().write_csv()


@pytest.mark.parametrize("case", SIGNS)
def test_a_layout_that_needs_a_query_is_named(case, init, tmp_path):
    code, said = init(case)
    assert code == 1 and not (tmp_path / "evalgen.toml").exists()
    assert SIGNS[case] in said and "--select" in said and "docs/select.md" in said


@pytest.mark.parametrize(
    ("case", "columns", "first_row"),
    [
        ("event-type-column", ["click=event"], "'event': 'impression'"),
        ("mind-with-header", ["item_id=impressions", "click=impressions"], "'N119-1 N128-0"),
    ],
)
def test_columns_that_cannot_be_read_as_named_lead_there_too(case, columns, first_row, init):
    code, said = init(case, *(f"--column={column}" for column in columns))
    assert code == 1 and "most lists cannot be read" in said
    assert SIGNS[case] in said and first_row in said and "--select" in said


def test_ingest_points_to_a_query_too(shop):
    for case in ("page-two-restarts", "event-type-column"):
        shop.drop(f"{case}.csv", next((INPUTS / case).iterdir()).read_bytes())
    assert ["logs.select" in why for why in shop.ingest().refused.values()] == [True, True]


def test_a_list_id_that_gives_lists_of_one_row_is_doubted(init):
    assert "The list id looks wrong" in init("one-row-lists")[1]


def test_ambiguous_dates_are_refused_until_their_format_is_given(tmp_path, evalgen):
    init = ("init", tmp_path, "--logs", INPUTS / "ambiguous-dates")
    code, _, said = evalgen(*init)
    assert code == 1
    assert "timestamp column" in said and "logs.timestamp_format" in said
    assert evalgen(*init, "--timestamp-format", "%d/%m/%Y %H:%M")[0] == 0
    _, out, _ = evalgen("ingest", "--json", "--project", tmp_path)
    assert json.loads(out) == CASES["clean"]["totals"]
