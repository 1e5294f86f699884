from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest

from evalgen.datasets.health import check_health
from evalgen.settings import Settings

START = datetime(2026, 3, 2)
SETTINGS = {"features": {"item": {'pri"ce': "number"}}}


def day(number, lists=400, rate=0.2, length=4, filled=True, hours=24):
    rng = np.random.default_rng(number)
    visit = np.arange(lists).repeat(length)
    seconds = (86_400 * number + visit * 3600 * hours // lists).astype("timedelta64[s]")
    return pl.DataFrame(
        {
            "list_id": visit + 10_000 * number,
            "timestamp": np.datetime64(START, "us") + seconds,
            "position": np.tile(np.arange(length), lists),
            "click": rng.random(len(visit)) < rate,
            'pri"ce': pl.Series([1.0 if filled else None] * len(visit), dtype=pl.Float64),
        }
    )


def health(days, today=date(2026, 12, 1), **nightly):
    db = duckdb.connect()
    db.register("impressions", pl.concat(days).to_arrow())
    db.execute("""CREATE VIEW lists AS SELECT list_id, min("timestamp") AS "timestamp",
        count_if(click) AS clicks FROM impressions GROUP BY list_id""")
    return check_health(db, Settings.model_validate({**SETTINGS, "nightly": nightly}), today)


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
