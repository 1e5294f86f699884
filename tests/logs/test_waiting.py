"""The user's own lists, whose clicks come in other files."""

import time
from datetime import timedelta

import pytest

from evalgen.logs import warehouse
from tests.logs import samples
from tests.logs.samples import csv_of, jsonl_of, served

DAY = 86_400
START = 1_700_000_000


@pytest.fixture
def shop(shop):
    shop.configure('[logs]\nclicks = ["clicks-*"]')
    return shop


def show(shop, day, numbers=range(100), name=None, start=START):
    """Lists of one item, a second apart."""
    lines = (f"{day}-{n},1,a,{start + DAY * day + n if start else ''}" for n in numbers)
    shop.drop(f"shown-{name or day}.csv", csv_of(lines, "list_id,position,item_id,timestamp"))


def click(shop, day, numbers=range(0, 96, 2), name=None):
    lines = (f"{day}-{n},a" for n in numbers)
    return shop.drop(f"clicks-{name or day}.csv", csv_of(lines, "list_id,item_id"))


@pytest.mark.parametrize("start", [START, None])
def test_lists_wait_for_their_click_file(start, shop, evalgen):
    show(shop, 0, start=start)
    assert "cannot be known yet: 100" in evalgen("ingest", "--project", shop.root)[2]
    click(shop, 0)
    show(shop, 1, start=start)
    assert (shop.ingest().totals.lists, shop.totals.clicks) == (100, 48)
    late = click(shop, 1)
    assert (shop.ingest().totals.lists, shop.totals.clicks) == (200, 96)
    evalgen("withdraw", late, "--project", shop.root)
    assert (shop.ingest().totals.lists, shop.totals.clicks) == (100, 48)


def test_a_day_whose_clicks_are_missing_waits_among_later_ones(shop):
    for day in range(3):
        show(shop, day)
    click(shop, 0)
    click(shop, 2)
    assert set(shop.ingest().lists["list_id"].str.head(1)) == {"0", "2"}


def test_clicks_that_reach_only_part_of_a_file(shop):
    show(shop, 0)
    click(shop, 0, range(0, 51, 2))
    assert shop.ingest().totals.lists == 51


def test_many_small_files_wait_together(shop):
    show(shop, 0)
    click(shop, 0, range(1, 100, 2))
    for n in range(5):
        show(shop, 1, range(10 * n, 10 * n + 10), name=f"1-{n}")
    assert shop.ingest().totals.lists == 100


def test_a_list_shown_just_now_waits_even_with_a_click(shop):
    show(shop, 0, [0, 3000], start=int(time.time()) - 3600)
    click(shop, 0, [0, 3000])
    assert shop.ingest().lists["list_id"].to_list() == ["0-0"]


def test_a_click_in_both_the_row_and_a_file_counts_once(shop):
    shop.drop("shown.csv", csv_of(["0-0,1,a,1", "0-1,1,a,0"], "list_id,position,item_id,click"))
    click(shop, 0, [0, 0, 1])
    assert shop.ingest().lists["clicks"].to_list() == [1, 1]


def dated(shop, **hours_ahead):
    lines = (f"{name},1,a,1,{int(time.time() + 3600 * h)}" for name, h in hours_ahead.items())
    return shop.drop("dated.csv", csv_of(lines, "list_id,position,item_id,click,timestamp"))


def test_only_a_date_that_no_time_zone_explains_is_set_aside(shop, evalgen):
    dated(shop, past=-1, skewed=0.1, kiribati=14, tomorrow=24, far=600_000)
    said = evalgen("ingest", "--project", shop.root)[2]
    assert "in the future when they were read: 2, such as 'far' in logs/dated.csv" in said
    assert "cannot be known" not in said
    assert shop.ingest().lists["list_id"].to_list() == ["kiribati", "past", "skewed"]


def test_a_misdated_list_stays_aside_when_its_date_comes_until_it_is_mended(shop, monkeypatch):
    file = dated(shop, early=20)
    shop.drop("served/1.jsonl", jsonl_of([served("s", -20 * 60), samples.click("s")]))
    assert shop.ingest().totals.lists == 0
    later = warehouse._now() + timedelta(2)
    monkeypatch.setattr(warehouse, "_now", lambda: later)
    assert shop.ingest().totals.lists == 0
    with shop.open() as opened:
        opened.withdraw(file)
    dated(shop, early=-4)
    assert shop.ingest().lists["list_id"].to_list() == ["early"]


@pytest.mark.parametrize("hours_ahead", [9, 600_000])
def test_a_clicked_list_ahead_of_the_clock_ends_no_wait(shop, hours_ahead):
    ahead = f"0-ahead,1,a,{int(time.time()) + 3600 * hours_ahead}"
    lines = [*(f"0-{n},1,a,{START + n}" for n in range(100)), ahead]
    shop.drop("shown.csv", csv_of(lines, "list_id,position,item_id,timestamp"))
    click(shop, 0, [*range(0, 51, 2), "ahead"])
    assert shop.ingest().totals.lists == 51
