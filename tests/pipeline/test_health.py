import json
import re
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import great_expectations as gx
import numpy as np
import polars as pl
import pytest

from evalgen.datasets.health import CHECK_NAMES, check_health, stored_health
from evalgen.errors import EvalgenError
from evalgen.logs import storage
from evalgen.logs.warehouse import Warehouse
from evalgen.settings import Settings
from harness.projects import small_project

START = datetime(2026, 3, 2)
SETTINGS = {"features": {"item": {'pri"ce': "number"}}}
ABSENT = pl.DataFrame(
    schema=dict.fromkeys(["list_id", "user_id", "item_id", "_traffic"], str) | {"_place": int}
)


def day(number, lists=400, rate=0.2, length=4, filled=True, hours=24, price=1.0):
    rng = np.random.default_rng(number)
    visit = np.arange(lists).repeat(length)
    seconds = (86_400 * number + visit * 3600 * hours // lists).astype("timedelta64[s]")
    return pl.DataFrame(
        {
            "list_id": visit + 10_000 * number,
            "timestamp": np.datetime64(START, "us") + seconds,
            "position": np.tile(np.arange(length), lists),
            "click": rng.random(len(visit)) < rate,
            'pri"ce': pl.Series([price if filled else None] * len(visit), dtype=pl.Float64),
        }
    )


def database(rows):
    """What the checks read of a warehouse, which is quicker to make than to ingest."""
    db = duckdb.connect()
    db.register("shown", pl.concat([rows, ABSENT], how="diagonal_relaxed").to_arrow())
    db.execute("""
        CREATE TABLE impressions AS FROM shown;
        CREATE TABLE lists AS SELECT list_id, min("timestamp") AS "timestamp", count(*) AS length,
            count_if(click) AS clicks, min(user_id) AS user_id, min(user_id) AS visitor
            FROM impressions GROUP BY list_id;
        CREATE VIEW logged AS FROM impressions;
        CREATE VIEW ledger AS SELECT *, false AS needs_feedback, false AS waiting,
            NULL AS traffic, 1 AS first_file FROM lists""")
    db.execute((Path(storage.__file__).parent / "catalog.sql").read_text())
    return db


def report(days, today=date(2026, 12, 1), own_file=None, **nightly):
    settings = Settings.model_validate({**SETTINGS, "nightly": nightly})
    return check_health(database(pl.concat(days)), settings, today, own_file)


def health(*arguments, **options):
    found = report(*arguments, **options).health
    assert tuple(check.name for check in found.checks) == CHECK_NAMES
    return found


def broken(found):
    return [(day - START.date()).days for day in found.broken_days]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ({"rate": 0}, "click_rate"),
        ({"rate": 0.4}, "click_rate"),
        ({"lists": 40}, "volume"),
        ({"filled": False}, "missing_values"),
        ({"length": 1, "rate": 0.55}, "list_lengths"),
    ],
)
def test_broken_days_are_caught_and_later_days_are_not_blamed(fault, check):
    found = health([day(n, **(fault if n in (1, 6, 7, 11) else {})) for n in range(12)])
    assert broken(found) == [1, 6, 7, 11]
    assert [c.name for c in found.checks if not c.passed] == [check]


def test_a_day_in_progress_is_not_a_collapse():
    assert broken(health([*map(day, range(7)), day(7, lists=33, hours=2)])) == []
    today = (START + timedelta(7)).date()
    assert broken(health([*map(day, range(7)), day(7, lists=33)], today)) == []


def test_chance_in_small_logs_breaks_no_day():
    assert broken(health([day(n, lists=5 + 7 * (n % 3), rate=0.05) for n in range(40)])) == []


@pytest.mark.parametrize("change", [{"lists": 60}, {"filled": False}, {"rate": 0.07}])
def test_a_change_that_lasts_becomes_the_usual(change):
    found = broken(health([day(n, **(change if n >= 14 else {})) for n in range(30)]))
    assert found[0] == 14
    assert found[-1] <= 21


def test_days_without_clicks_never_become_the_usual():
    days = [day(n, rate=0 if 5 <= n < 27 else 0.2) for n in range(30)]
    assert broken(health(days)) == list(range(5, 27))


def test_logs_that_start_again_after_a_gap_are_not_held_to_the_old_volume():
    assert broken(health([*map(day, range(7)), *(day(n, lists=50) for n in range(40, 45))])) == []


def test_an_odd_day_can_be_trusted():
    days = [day(n, rate=0.5 if n == 5 else 0.2) for n in range(8)]
    assert broken(health(days, trusted_days=[(START + timedelta(5)).date()])) == []


def clicked(rows):
    return rows.filter(pl.col("click").any().over("list_id"))


def test_a_filtered_export_is_not_hidden_by_the_complete_days_after_it():
    found = health([clicked(day(n, rate=0.1)) if n < 9 else day(n, rate=0.1) for n in range(11)])
    assert (found.clicked_only, broken(found)) == (True, [])


@pytest.mark.parametrize("lists", [20, 400])
def test_filtered_days_are_kept_out_once_the_complete_ones_are_enough(lists):
    found = health([clicked(day(n, lists)) if n < 9 else day(n, lists) for n in range(20)])
    assert (found.clicked_only, broken(found)) == (False, list(range(9)))
    assert [check.name for check in found.checks if not check.passed] == ["unclicked_lists"]


def test_a_filtered_export_without_timestamps_is_not_hidden_by_dated_logs():
    undated = clicked(day(9)).with_columns(timestamp=pl.lit(None, pl.Datetime("us")))
    assert health([*map(day, range(5)), undated]).clicked_only


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.7])
def test_days_on_which_every_list_happens_to_be_clicked_are_not_filtered(rate):
    found = health([day(n, lists=40, rate=rate) for n in range(200)])
    assert (found.clicked_only, broken(found)) == (False, [])


def test_lost_clicks_at_the_top_are_caught_although_a_stray_list_starts_higher():
    top = pl.col("position") == 0
    days = [
        day(n, length=10).with_columns(click=pl.col("click") & ~(top & (n == 5))) for n in range(8)
    ]
    stray = day(3)[:1].with_columns(list_id=-pl.col("list_id"), position=pl.col("position") - 1)
    assert broken(health([*days, stray])) == [5]


def test_an_export_of_only_clicked_lists_is_noticed():
    assert not health([day(0)]).clicked_only
    assert health([clicked(day(0))]).clicked_only


def between(column, **kwargs):
    return {"type": "expect_column_values_to_be_between", "kwargs": {"column": column, **kwargs}}


def suite_file(folder, *expectations, encoding="utf-8", **fields):
    file = folder / "expectations.json"
    file.write_text(json.dumps({"expectations": expectations, **fields}), encoding=encoding)
    return file


def failed(found):
    return {check.name: check.detail for check in found.checks if not check.passed}


MANUAL = (Path(__file__).parents[2] / "docs/health.md").read_text()
EXAMPLES = re.findall("```json(.*?)```", MANUAL, re.S)
IN_CENTS = [day(n, price=4250.0 if n in (3, 5) else 42.5) for n in range(10)]
IN_EUROS = between('pri"ce_mean', max_value=200)


def test_the_daily_table_holds_what_its_columns_say():
    days = [day(n, price=n, lists=40 if n == 4 else 400) for n in range(6)]
    days[2] = days[2].with_columns(pl.when(pl.col("position") > 0).then(pl.col('pri"ce')))
    table = pl.read_csv(report(days).days_csv.encode())
    assert table["complete"].to_list() == [False, True, True, True, True, False]
    assert table["lists_vs_usual"].to_list() == [None, None, None, None, 0.1, None]
    assert table[:, 9].to_list() == [0, 1, 2, 3, 4, 5]
    clicks, top = days[2]["click"].sum(), days[2].filter(position=0)["click"].mean()
    assert table.row(2)[:9] == ("2026-03-04", True, 400, 1600, clicks, clicks / 400, top, 4, 0.75)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_day_that_fails_an_own_expectation_is_broken(tmp_path, encoding):
    file = suite_file(tmp_path, IN_EUROS | {"description": "in euros"}, encoding=encoding)
    found = health(IN_CENTS, own_file=file, trusted_days=[date(2026, 3, 7)])
    assert broken(found) == [3]
    assert failed(found) == {
        "own_expectations": "Kept out of training: 2026-03-05: in euros, found 4250."
    }


@pytest.mark.parametrize(("mostly", "days"), [(0.8, []), (0.9, [3, 5])])
def test_mostly_excuses_a_few_days(tmp_path, mostly, days):
    file = suite_file(tmp_path, between('pri"ce_mean', max_value=200, mostly=mostly))
    found = health(IN_CENTS, own_file=file)
    assert (broken(found), bool(failed(found))) == (days, bool(days))


def test_a_table_level_expectation_fails_the_check_and_breaks_no_day(tmp_path):
    enough = {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 14}}
    found = health(IN_CENTS, own_file=suite_file(tmp_path, enough))
    assert broken(found) == []
    assert "(min_value=14), found 10" in failed(found)["own_expectations"]


def test_every_one_of_hundreds_of_failing_days_is_broken(tmp_path):
    file = suite_file(tmp_path, between("lists", min_value=6))
    assert broken(health([day(n, lists=5) for n in range(250)], own_file=file)) == list(range(250))


def test_a_condition_spares_the_days_that_are_partly_logged(tmp_path):
    file = suite_file(tmp_path, json.loads(EXAMPLES[1]))
    days = [day(n, lists=300 if n in (0, 4, 7) else 400) for n in range(8)]
    assert broken(health(days, own_file=file)) == [4]


def test_a_suite_saved_by_great_expectations_is_read(tmp_path):
    suite = gx.ExpectationSuite(name="ours", suite_parameters={"most": 200})
    suite.add_expectation(
        gx.expectations.ExpectColumnValuesToBeBetween(
            column='pri"ce_mean', max_value={"$PARAMETER": "most"}, notes="Ask the shop's team."
        )
    )
    saved = gx.get_context(mode="ephemeral").suites.add(suite).to_json_dict()
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    assert broken(health(IN_CENTS, own_file=tmp_path / "saved.json")) == [3, 5]


def test_the_example_in_the_manual_gives_the_message_shown_there(tmp_path):
    file = tmp_path / "expectations.json"
    file.write_text(EXAMPLES[0].replace("price_", 'pri\\"ce_'))
    [detail] = failed(health([*IN_CENTS[:5], *map(day, range(5, 8))], own_file=file)).values()
    assert f"Warning: {detail}\n" in MANUAL


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        ("[]", "must look like"),
        ({"expectation": []}, "expectations: Field required"),
        ([{"type": "expect_miracles"}], "no expectation 'expect_miracles'"),
        ([between("cost", max_value=1)], '"cost" in BatchData does not exist'),
        ([between("cost", max_value=1, catch_exceptions=False)], "cost"),
        ([between("lists", maximum=1)], "maximum"),
        ([between("lists", max_value={"$PARAMETER": "most"})], "most"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_the_columns(tmp_path, content, cause, dated):
    file = tmp_path / "expectations.json"
    content = {"expectations": content} if isinstance(content, list) else content
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    rows = day(0) if dated else day(0).with_columns(timestamp=pl.lit(None, pl.Datetime("us")))
    with pytest.raises(EvalgenError) as raised:
        health([rows], own_file=file)
    for part in (str(file), cause, "clicks_per_list, "):
        assert part in str(raised.value)


UNCHANGED_NIGHT = """
import sys
from evalgen.datasets.health import stored_health
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project

project = Project.find(sys.argv[1])
with Warehouse.open(project) as warehouse:
    print(len(stored_health(project, warehouse).broken_days), "great_expectations" in sys.modules)
"""


def test_stored_health_follows_the_file_and_publishes_what_it_ran(tmp_path):
    project = small_project(tmp_path)
    with Warehouse.open(project) as warehouse:
        warehouse.ingest()
        assert stored_health(project, warehouse).broken_days == []
        for most, days in [(10_000, 0), (1, 10)]:
            suite_file(tmp_path, between("lists", max_value=most))
            assert len(stored_health(project, warehouse).broken_days) == days
    table, suite = project.reports / "health/days.csv", project.reports / "health/suite.json"
    table.unlink()
    again = subprocess.check_output([sys.executable, "-c", UNCHANGED_NIGHT, tmp_path], text=True)
    assert again.split() == ["10", "False"]

    sources = gx.get_context(mode="ephemeral").data_sources
    results = (
        sources.pandas_default.read_csv(table)
        .validate(gx.ExpectationSuite(**json.loads(suite.read_text())))
        .results
    )
    verdicts = {(result.expectation_config.meta["check"], result.success) for result in results}
    assert verdicts == {(name, True) for name in CHECK_NAMES[:4]} | {("own_expectations", False)}
