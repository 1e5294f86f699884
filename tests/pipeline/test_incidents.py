"""What happens to real logs, from their files to the lists that are trained on."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from evalgen.datasets.changes import find_changes
from evalgen.datasets.health import check_health
from evalgen.datasets.splits import assign_splits
from evalgen.project import Project
from evalgen.releases import data_steps, model_steps
from evalgen.releases.promotion import Held
from tests.logs.samples import CLEAN, FEATURES, INPUTS, Shop, click, jsonl_of, served
from tests.pipeline.test_health import START, broken, database, day, failed, health

PRICES = np.random.default_rng(0).lognormal(3, 1, 200).round(2)
DAY = (pl.col("timestamp") - START).dt.total_minutes() / 1440
PRICE, CATEGORY, USER = pl.col("price"), pl.col("category"), pl.col("user_id")


def log(days=12, lists=200, users=2000):
    rng, visit = np.random.default_rng(0), np.arange(days * lists).repeat(4)
    item, position = rng.integers(200, size=len(visit)), np.arange(len(visit)) % 4
    return pl.DataFrame(
        {
            "list_id": visit,
            "timestamp": np.datetime64(START, "us")
            + visit * np.timedelta64(86_400 * 10**6, "us") // lists,
            "user_id": rng.integers(1, users + 1, days * lists)[visit],
            "position": position,
            "item_id": item,
            "category": item % 8,
            "price": PRICES[item],
            "click": rng.random(len(visit)) < 0.25 / (1 + position),
        }
    ).cast(dict.fromkeys(["list_id", "user_id", "item_id", "category"], pl.String))


def where(condition, **changes):
    return [
        pl.when(condition).then(new).otherwise(name).alias(name) for name, new in changes.items()
    ]


def as_served(rows, feedback=True):
    events = []
    for (name, time, user), shown in rows.group_by("list_id", "timestamp", "user_id"):
        offer = {
            "candidates": shown["item_id", "category", "price"].to_dicts(),
            "shown": [0, 1, 2, 3],
        }
        events.append(served(name, 0, timestamp=f"{time}", user_id=user, **offer))
        events += [click(name, item) for item in shown.filter("click")["item_id"] if feedback]
    return jsonl_of(events)


def examined(folder, own=None, service=None, today=START + timedelta(12)):
    """The health of the logs, and the rows that are trained on or held out."""
    shop = Shop(folder, FEATURES + 'tax = "number"')
    if own is not None:
        own.with_columns(tax=PRICE / 5).write_parquet(folder / "logs/own.parquet")
    if service:
        shop.drop("served/1.jsonl", service)
    with shop.open() as warehouse:
        assert not warehouse.ingest().refused
        found = check_health(warehouse.db, warehouse.project.settings, today.date()).health
        assign_splits(warehouse.db, found, 60)
        used = "SELECT impressions.*, subset FROM impressions JOIN splits USING (list_id)"
        return found, warehouse.db.sql(used).pl()


def week(days=12, first=0, weekend={}, **odd):  # noqa: B006
    """From a Monday. `odd` has the faults of single days, such as `on_5`."""
    numbers = range(first, first + days)
    usual = {n: {"lists": 1000} | (weekend if n % 7 >= 5 else {}) for n in numbers}
    return [day(n, **usual[n] | odd.get(f"on_{n}", {})) for n in numbers]


@pytest.mark.parametrize(
    ("days", "first", "weekend"),
    [(6, 0, {"lists": 200}), (9, 4, {"lists": 200, "rate": 0.08}), (30, 5, {"rate": 0.45})],
)
def test_weekends_are_trained_on_from_the_first_week(days, first, weekend):
    assert failed(health(week(days, first, weekend))) == {}


@pytest.mark.parametrize(
    ("days", "saturday", "fault"), [(8, 5, {"lists": 10}), (30, 19, {"lists": 30, "rate": 0.2})]
)
def test_a_collapse_on_a_quiet_saturday_is_still_seen(days, saturday, fault):
    found = health(week(days, weekend={"lists": 200}, **{f"on_{saturday}": fault}))
    assert broken(found) == [saturday]


@pytest.mark.parametrize(
    ("logged", "today", "missing"),
    [
        ([*range(7), *range(10, 14)], 14, range(7, 10)),
        ([*range(7), 30, 31], 32, range(7, 30)),
        (range(10), 40, range(10, 40)),
        (range(10), 11, []),
        ([n for n in range(19) if n % 7 < 5], 21, []),
        ([-1, *range(7), 10, 11], 12, range(7, 10)),
    ],
    ids=["between", "lasting", "at the end", "a day late", "closed at weekends", "a stray 1970"],
)
def test_days_without_logs_fail_a_check_if_logs_were_due(logged, today, missing):
    days = [day(abs(n), lists=100 if n >= 0 else 1) for n in logged]
    if logged[0] < 0:
        days[0] = days[0].with_columns(timestamp=datetime(1970, 1, 1))
    found = health(days, (START + timedelta(today)).date())
    assert [(d.day - START.date()).days for d in found.days if d.faults] == list(missing)
    assert list(failed(found)) == ["volume"] * bool(missing)


@pytest.mark.parametrize("through_service", [True, False])
def test_hours_without_clicks_are_not_trained_on_and_stay_in_the_totals(tmp_path, through_service):
    down = DAY.is_between(3.75, 3.75 + 10 / 24)
    rows = log(days=7).with_columns(where(down, click=False))
    logs = {"service": as_served(rows)} if through_service else {"own": rows}
    found, used = examined(tmp_path, **logs, today=START + timedelta(7))
    assert list(failed(found)) == ["click_rate"]
    assert used.filter(down).is_empty()
    assert found.lists == 1400
    assert 83 <= found.unused["of broken days or hours"] == 1400 - used["list_id"].n_unique() < 100


def test_nights_on_which_few_click_are_no_outage():
    night = pl.col("timestamp").dt.hour() < 6
    days = [
        day(n).with_columns(click=pl.col("click") & (~night | (pl.int_range(1600) % 40 == 0)))
        for n in range(10)
    ]
    assert failed(health(days)) == {}


def test_clicks_that_are_overdue_fail_a_check(tmp_path):
    rows = log(lists=50).with_columns(where(DAY > 5, click=False))
    found, used = examined(tmp_path, service=as_served(rows))
    assert "lists from 2026-03-08 to 2026-03-11" in failed(found)["lists_held_back"]
    assert used.select(DAY.max()).item() < 5.1
    assert found.unused["waiting for their clicks"] >= 300


HALF = pl.col("list_id").cast(pl.Int64) % 2 == 0


@pytest.mark.parametrize(
    ("name", "clicks"),
    [("u7", CATEGORY == "3"), ("0", PRICE > 60), ("scraper", pl.lit(False))],
)
def test_a_bot_is_named_and_has_few_lists_none_held_out(tmp_path, name, clicks):
    rows = log().with_columns(where(HALF, user_id=pl.lit(name), click=clicks))
    found, used = examined(tmp_path, rows)
    assert f"User {name!r} has 50% of the lists" in failed(found)["heavy_users"]
    lists = used.unique("list_id")
    assert lists.filter(user_id=name)["subset"].to_list() == ["train"] * 20
    assert (len(lists), sum(found.unused.values())) == (1220, 1180)


def test_a_bot_that_comes_on_some_days_breaks_none_of_them(tmp_path):
    crawled = log(lists=600).filter(DAY >= 7)
    crawled = crawled.with_columns(
        list_id="c" + pl.col("list_id"), user_id=pl.lit("crawler"), click=False
    )
    found, _ = examined(tmp_path, pl.concat([log(), crawled]))
    assert [*failed(found)] == ["heavy_users"] and "'crawler' has 56%" in failed(found)[
        "heavy_users"
    ]


def test_a_bot_is_named_although_its_only_day_is_broken(tmp_path):
    rows = log().with_columns(where(DAY >= 11, click=False))
    crawled = rows.filter(DAY >= 11).with_columns(
        list_id="c" + pl.col("list_id"), user_id=pl.lit("crawler"), click=CATEGORY == "0"
    )
    found, used = examined(tmp_path, pl.concat([rows, crawled]))
    assert "crawler" not in used["user_id"] and "'crawler' has 8%" in failed(found)["heavy_users"]


@pytest.mark.parametrize(
    "rows",
    [
        log().with_columns(where(HALF, user_id=pl.lit("k7"))).drop("timestamp"),
        log().with_columns(
            where(HALF, user_id=pl.lit("Guest"), click=pl.col("click") & (DAY % 0.03 < 0.01))
        ),
        log(users=2),
        log(users=6),
    ],
    ids=["a shared id", "guests who click less", "two users", "six users"],
)
def test_shared_ids_and_the_users_of_a_small_site_keep_their_lists(tmp_path, rows):
    found, used = examined(tmp_path, rows)
    assert (failed(found), len(used)) == ({}, len(rows))
    assert 0.02 < (used["subset"] == "gate").mean() < 0.08


def odd_days(*changes, rows=None, kind="number"):
    rows = (log() if rows is None else rows).with_columns(*changes)
    kinds = {"price": kind, "category": "category"}
    found = find_changes(database(rows), {}, kinds, START.date(), START.date() + timedelta(99))
    return sorted({(change.day - START.date()).days for change in found})


@pytest.mark.parametrize("change", [{"price": PRICE * 100}, {"price": 0.0}, {"price": PRICE / 30}])
@pytest.mark.parametrize(
    ("when", "odd"),
    [
        (DAY.is_between(3.9, 5.1), [3, 4, 5]),
        (DAY > 11.5, [11]),
        (DAY > 10.5, [10, 11]),
        (DAY > 8.1, range(9)),
    ],
    ids=["for a while", "hours ago", "yesterday", "for good"],
)
def test_no_two_units_are_trained_on_together(change, when, odd):
    assert odd_days(*where(when, **change)) == list(odd)


@pytest.mark.parametrize("day", [9, 10])
def test_the_hours_before_a_night_do_not_vouch_for_an_odd_afternoon(day):
    cents = where(DAY.is_between(day + 0.5, day + 0.9), price=PRICE * 100)
    assert odd_days(*cents, rows=log().filter(DAY < 11.125)) == [day]


def test_categories_that_are_all_new_and_vectors_of_another_size_are_changes():
    assert odd_days(*where(DAY > 7.5, category="new " + CATEGORY)) == list(range(8))
    scaled = pl.concat_list(where(DAY >= 11, price=PRICE * 100) * 2)
    assert odd_days(scaled, kind="vector") == [11]


NEW_ITEMS = (DAY > 6) & (CATEGORY == "0")
HARMLESS = {
    "a sale": where(DAY > 6, price=PRICE * 0.4),
    "double prices": where(DAY > 6, price=PRICE * 2),
    "drift": [PRICE * 1.2**DAY],
    "a discount": [(PRICE * ((CATEGORY == "0") | (DAY > 6))).alias("price")],
    "a new line": where(NEW_ITEMS, item_id="new" + pl.col("item_id"), price=PRICE * 100),
    "the hour": [pl.col("timestamp").dt.hour().cast(pl.Float64).alias("price")],
    "the day": [(DAY + 0.2).floor().mod(7).alias("price"), DAY.floor().cast(str).alias("category")],
    "a rollout": where(CATEGORY.cast(int) + 2 < DAY, category="new " + CATEGORY),
    "three huge values": where(pl.int_range(pl.len()) % 3300 == 7, price=1e308),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_changes_in_a_sound_shop_is_no_new_unit(name):
    assert odd_days(*HARMLESS[name], rows=log().filter(DAY < 11.1)) == []


def test_chance_in_a_small_log_with_a_long_tail_is_no_new_unit():
    assert odd_days(PRICE**2, rows=log(days=40, lists=12)) == []


@pytest.mark.parametrize(("since", "in_cents"), [(11, False), (8, True)])
def test_the_unit_that_the_service_is_sent_wins_once_it_has_lasted(tmp_path, since, in_cents):
    rows = log(lists=100)
    sent = rows.filter(HALF).with_columns(where(since <= DAY, price=PRICE * 100))
    found, used = examined(tmp_path, rows.filter(~HALF), as_served(sent))
    assert "'price'" in failed(found)["feature_values"]
    ratios = used["price"] / PRICES[used["item_id"].cast(int)]
    assert set(ratios.round()) == {100 if in_cents else 1}
    assert used["list_id"].n_unique() == (200 if in_cents else 1150)


def test_a_unit_that_only_the_service_is_sent_is_seen_behind_the_teams_own_log(tmp_path):
    rows = log(lists=50)
    sent = rows.filter(DAY >= 11).with_columns(PRICE * 100)
    found, used = examined(tmp_path, rows, as_served(sent, feedback=False))
    assert "'price' as sent to the service at" in failed(found)["feature_values"]
    assert len(used) == len(rows)


@pytest.mark.parametrize(("factor", "odd"), [(1, False), (100, True)])
def test_a_release_that_shows_other_candidates_changes_no_unit(tmp_path, factor, odd):
    def ranked(name, time, item):
        prices = [factor * price for price in (50, 40, 30, 20, 2, 1, 0.5)]
        offer = [{"item_id": f"{item + n}", "price": price} for n, price in enumerate(prices)]
        event = served(name, 0, timestamp=f"{time}", candidates=offer, shown=[6, 5, 4, 1])
        return [event, click(name, f"{item + 1}")]

    rows = log(lists=100).with_columns(price=50.0 - 10 * pl.col("position"))
    last_day = rows.filter(DAY >= 11, position=0).select("list_id", "timestamp", "item_id")
    events = [e for name, time, item in last_day.rows() for e in ranked(name, time, int(item))]
    found, _ = examined(tmp_path, rows.filter(DAY < 11), jsonl_of(events))
    assert ("feature_values" in failed(found)) == odd


def why_held(shop):
    project = Project(shop.root)
    logs = data_steps.ingest(project)
    days = data_steps.check_days(project, logs)
    tests = data_steps.analyse_tests(project, logs, days)
    with pytest.raises(Held) as held:
        lists = data_steps.split_lists(project, logs, days, tests)
        model_steps.train_challenger(project, lists, days)
    return str(held.value)


def test_a_night_with_too_few_lists_names_the_window_that_hides_the_rest(tmp_path):
    shop = Shop(tmp_path)
    shop.drop("log.csv.gz", (INPUTS / "window-hides-lists/log.csv.gz").read_bytes())
    assert "298 from before 2026-09-04 (training.window_days = 60)" in why_held(shop)


def test_a_night_does_not_train_on_clicks_that_mostly_match_nothing(tmp_path):
    shop = Shop(tmp_path, FEATURES + '[logs]\nclicks = ["clicks.csv"]')
    for file in (INPUTS / "clicks-carry-other-list-id").iterdir():
        shop.drop(file.name, file.read_bytes())
    assert why_held(shop).startswith("57 of 64 clicks match no shown item")


def test_stray_feedback_does_not_hold_logs_that_have_their_own_clicks(tmp_path):
    shop = Shop(tmp_path)
    shop.drop("log.csv", CLEAN)
    shop.drop("served/1.jsonl", jsonl_of([click("never served")]))
    assert why_held(shop).startswith("There is too little to learn from")
