"""The edges of the rules for repeats, contradictions, clicks apart and refusals."""

from datetime import datetime

import pytest

from tests.logs.samples import csv_of

HEADER = "list_id,position,item_id,click,query,price,timestamp"
SOUND = [f"l{n},1,a,0,q,1," for n in range(38)]


@pytest.fixture
def shop(shop):
    features = '[features]\ncontext = {query = "category"}\nitem = {price = "number"}\n'
    shop.configure(features + '[logs]\nclicks = ["clicks.csv"]')
    return shop


@pytest.mark.parametrize(
    ("rival", "reason"),
    [
        ("l0,2,b,0,other,1,", "rows of one list differ in query"),
        ("l0,1,a,0,q,2,", "rows at one position differ in price"),
    ],
)
def test_a_feature_with_two_values_quarantines_its_list(rival, reason, shop):
    shop.drop("log.csv", csv_of([*SOUND, rival], HEADER))
    assert shop.ingest().faults.select("line", "reason").rows() == [(2, reason), (40, reason)]
    assert shop.totals.lists == 37


def test_a_list_takes_the_earliest_time_of_its_rows(shop):
    rows = ["x,1,a,0,q,1,2026-03-02 00:00:01", "x,2,b,0,q,1,2026-03-01 23:59:59"]
    shop.drop("log.csv", csv_of(rows, HEADER))
    assert shop.ingest().column("timestamp", "x") == [datetime(2026, 3, 1, 23, 59, 59)] * 2


@pytest.mark.parametrize(("sound", "lists"), [(38, 38), (37, 0)])
def test_a_file_is_refused_just_above_five_percent(sound, lists, shop):
    shop.drop("log.csv", csv_of([*SOUND[:sound], "x,1,a,?,q,1,", "y,1,a,?,q,1,"], HEADER))
    assert (shop.ingest().totals.lists, bool(shop.refused)) == (lists, not lists)


def test_a_click_may_name_a_position_alone(shop):
    shop.drop("log.csv", csv_of(["x,1,a", "x,2,b"], "list_id,position,item_id"))
    shop.drop("clicks.csv", csv_of(["x,2", "x,9"], "list_id,position"))
    assert shop.ingest().column("click", "x") == [False, True]


def test_a_broken_click_quarantines_its_list(shop):
    shop.drop("log.csv", csv_of(SOUND, HEADER))
    clicks = ["l0,", *(f"l{n},a" for n in range(1, 38))]
    shop.drop("clicks.csv", csv_of(clicks, "list_id,item_id"))
    assert (shop.ingest().totals.lists, shop.totals.quarantined_lists) == (37, 1)


def test_withdrawing_takes_out_every_version_of_a_file(shop):
    shop.drop("latest.csv", csv_of(SOUND[:20], HEADER))
    file = shop.ingest().drop("latest.csv", csv_of(SOUND[20:], HEADER))
    with shop.ingest().open() as warehouse:
        assert warehouse.totals().lists == 38
        warehouse.withdraw(file)
    assert shop.ingest().totals.lists == 0
