"""Logs that are not one row per shown item, from `init` to the warehouse."""

from collections import defaultdict
from datetime import datetime

import polars as pl
import pytest

from evalgen.logs.files import read_rows
from evalgen.logs.init import create_project
from evalgen.logs.names import FILE_DATE
from evalgen.project import Project
from tests.logs.samples import clean_frame, csv_of, jsonl_of

LIST = ("list_id", "timestamp", "user_id")


def through_init(shop):
    (shop.root / "evalgen.toml").unlink()
    create_project(shop.root, [shop.root / "logs"])
    return shop.ingest()


def packed():
    return clean_frame().group_by(LIST, maintain_order=True).agg(pl.exclude("position"))


def joined(frame, separator):
    lists = pl.col(name for name, kind in frame.schema.items() if kind == pl.List)
    return frame.with_columns(lists.cast(pl.List(pl.String)).list.join(separator))


def with_clicked_ids():
    ids = pl.col("item_id").filter(pl.col("click") == 1)
    clicked = clean_frame().group_by(LIST, maintain_order=True).agg(ids)["item_id"]
    return packed().with_columns(click=clicked)


def nested():
    items = pl.struct(pl.col("item_id").alias("id"), "click", "category", "price")
    return clean_frame().group_by(LIST).agg(items=items)


PACKED = {
    "arrays.parquet": packed(),
    "arrays.jsonl": packed(),
    "pipes.csv": joined(packed(), "|"),
    "spaces.csv": joined(packed(), " "),
    "clicked.csv": joined(with_clicked_ids(), ","),
    "clicked.parquet": with_clicked_ids().rename({"click": "clicked_items"}),
    "records.jsonl": nested(),
    "records.parquet": nested(),
}


@pytest.mark.parametrize("name", PACKED)
def test_one_row_per_list(name, shop, clean):
    write = {"csv": "write_csv", "jsonl": "write_ndjson", "parquet": "write_parquet"}
    getattr(PACKED[name], write[name.partition(".")[2]])(shop.root / "logs" / name)
    assert through_init(shop).rows.equals(clean.rows)


def test_arrays_that_do_not_line_up_are_quarantined(shop):
    rows = with_clicked_ids().rename({"click": "clicked_item"}).to_dicts()
    rows[0]["price"].pop()
    rows[1]["clicked_item"] = "not shown"
    shop.drop("log.jsonl", jsonl_of(rows))
    assert shop.ingest().faults.select("line", "reason").rows() == [
        (1, "price does not have one value for each item"),
        (2, "the clicked item is not in the list"),
    ]


def test_rows_without_a_list_id_are_lists_however_often_they_come(shop):
    header = "user_id,timestamp,item_id,clicked_item"
    twin, other, later = "7,2026-03-01,1|2,", "8,2026-03-01,1|2,1", "7,2026-03-02,1|2,2"
    shop.drop("a.csv", csv_of([twin, other, twin], header))
    first = set(shop.ingest().lists["list_id"])
    assert len(first) == 3
    shop.drop("a.csv", csv_of([twin, other, twin, twin], header))
    shop.drop("b.csv", csv_of([later, "7.0,2026-03-01T00:00:00Z,1.0|2,2", twin], header))
    lists = shop.ingest().lists
    assert first < set(lists["list_id"]) and (len(lists), shop.totals.clicks) == (5, 3)
    (shop.root / "state" / "warehouse" / "warehouse.duckdb").unlink()
    assert shop.ingest().lists.equals(lists)


def test_an_empty_list_is_broken_if_it_has_clicks(shop):
    rows = [f"l{n},a|b,0|1" for n in range(30)]
    shop.drop("a.csv", csv_of([*rows, "x,[],[]", "y,,", "z,,0|1"], "list_id,item_id,click"))
    assert shop.ingest().faults["list_id"].to_list() == ["z"]


SNAPSHOTS = {
    "updated_at": lambda day: ("products.csv", f",2026-03-0{day}T00:00:00"),
    "snapshot_date": lambda day: (f"products-{day}.csv", f",2026-03-0{day}"),
    "dt": lambda day: (f"products/dt=2026-03-0{day}/part-0.csv", ""),
    FILE_DATE: lambda day: (f"products_2026030{day}.csv", ""),
}


@pytest.mark.parametrize("time", SNAPSHOTS)
def test_each_list_gets_its_days_values_from_a_dated_table(time, shop):
    """The lists have such columns too, which are not their time."""
    log = clean_frame().drop("price").with_columns(updated_at=pl.lit("2026-04-01"), dt=None)
    shop.drop("shown.csv", log.write_csv())
    files = defaultdict(list)
    for day in (1, 4, 7):
        name, cell = SNAPSHOTS[time](day)
        files[name] += [f"i{n},{100 * day + n}{cell}" for n in range(12)]
    for name, lines in files.items():
        shop.drop(name, csv_of(lines, f"item_id,price,{time}" if cell else "item_id,price"))
    rows = through_init(shop).rows
    assert Project(shop.root).settings.logs.columns == {"timestamp": ["timestamp", time]}
    assert rows["timestamp"].dt.day().n_unique() == 9
    assert (rows["price"] // 100 == (rows["timestamp"].dt.day() - 1) // 3 * 3 + 1).all()


@pytest.mark.parametrize(("day", "is_dated"), [("2026-02-01", True), ("2026-04-01", False)])
def test_a_single_export_is_dated_unless_that_leaves_the_lists_without_values(day, is_dated, shop):
    shop.drop("shown.csv", clean_frame().drop("price").write_csv())
    lines = [f"i{n},{n}.5,{day}" for n in range(12)]
    shop.drop("products.csv", csv_of(lines, "item_id,price,updated_at"))
    assert through_init(shop).rows["price"].null_count() == 0
    assert ("timestamp" in Project(shop.root).settings.logs.columns) == is_dated


def test_metarank_is_read_in_all_the_forms_that_it_accepts(shop):
    def ranking(n, **who):
        items = [{"id": "a", "relevancy": n + 0.5}, {"id": "b", "relevancy": 0.25}]
        time = "2026-06-01T12:00:00+02:00[Europe/Paris]"
        return {"event": "ranking", "id": f"r{n}", "timestamp": time, "items": items, **who}

    def about(item):
        return {
            "event": "metadata",
            "item": item,
            "fields": [{"name": "price", "value": ord(item)}],
        }

    events = [
        about("a"), about("b"),
        ranking(1, session="s"), ranking(2, user="u", session="s"), ranking(3) | {"items": []},
        {"event": "interaction", "type": "click", "ranking": "r2", "item": "a"},
        {"event": "interaction", "type": "click", "item": "a"},
    ]  # fmt: skip
    shop.drop("a.jsonl", jsonl_of(events))
    rows = through_init(shop).rows
    assert rows.select("user_id", "session_id", "relevancy", "price").rows() == [
        (None, "s", 1.5, 97), (None, "s", 0.25, 98), ("u", "s", 2.5, 97), ("u", "s", 0.25, 98),
    ]  # fmt: skip
    assert set(rows["timestamp"]) == {datetime(2026, 6, 1, 10)} and shop.faults.is_empty()


def test_separate_clicks_items_and_users(shop, clean):
    log = clean_frame().rename({"list_id": "Request ID"})
    items = log.select("category", "price", id="item_id").unique()
    users = log.select("user_id", country=pl.col("user_id").is_in(["u1", "u2"])).unique()
    users = users.with_columns(pl.col("country").replace_strict({True: "de", False: "fr"}))
    clicks = log.filter(click=1).select("Request ID", "item_id", dwell=pl.lit(9))
    shown = shop.drop("shown/2026-03-01.csv", log.drop("click", "category", "price").write_csv())
    shop.drop("clicks/2026-03-01.csv", clicks.head(30).write_csv())
    shop.drop("products.csv", items.write_csv())
    shop.drop("users.csv", users.write_csv())
    through_init(shop)
    shop.drop("clicks/2026-03-02.csv", clicks.tail(10).write_csv())
    assert shop.ingest().rows.drop("country", "dwell").equals(clean.rows)
    assert shop.column("country", "r1") == ["de"] * 3
    project = Project(shop.root)
    assert project.settings.features.context == {"country": "category"}
    alone = read_rows(shown, project.settings, need_click=False, project=project)
    assert alone.drop("click", "dwell").equals(shop.rows.drop("click", "dwell"))


def test_a_click_apart_goes_to_one_showing_and_brings_its_guardrails(shop):
    shop.configure('[logs]\nclicks = ["c.csv"]\nguardrails = ["paid"]')
    shown = [f"{list_id},{position},a" for list_id in "xy" for position in (1, 2)]
    shop.drop("s.csv", "\n".join(["list_id,position,item_id", *shown]))
    shop.drop("c.csv", "list_id,item_id,position,paid\nx,a,,5\ny,a,2,\n")
    shop.ingest()
    assert shop.rows["click"].to_list() == [True, False, False, True]
    assert shop.rows["paid"].to_list() == [5, None, None, None]


def test_a_selects_rows_are_clicks_where_click_event_is_true(shop):
    shop.configure('[logs]\nguardrails = ["paid"]\nselect."*" = "FROM file"')
    shown = [f"x,{position},{item},false,," for position, item in enumerate("abcd", 1)]
    clicks = ["x,,a,true,,5", "x,3,,true,,", "x,4,d,true,0,7"]
    shop.drop(
        "events.csv", csv_of(shown + clicks, "list_id,position,item_id,click_event,click,paid")
    )
    assert shop.ingest().rows.select("position", "click", "paid").rows() == [
        (1, True, 5), (2, False, None), (3, True, None), (4, False, 7),
    ]  # fmt: skip


def test_a_table_with_rival_rows_for_an_item_is_refused(shop):
    shop.configure('[logs]\nitems = ["items.csv"]\n[features.item]\nprice = "number"')
    shop.drop("items.csv", "item_id,price\na,1\na,2\nb,3\n")
    assert 'rows with one item_id disagree: "a"' in shop.ingest().refused["logs/items.csv"]


def test_metarank_fields_are_those_of_the_moment(shop):
    def fields(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    def ranking(name, time, **own):
        items = [{"id": "a", "fields": fields(**own)}]
        return {"event": "ranking", "id": name, "timestamp": time, "user": "u", "items": items}

    events = [
        {"event": "item", "item": "a", "timestamp": 30, "fields": fields(Price=2)},
        {"event": "item", "item": "a", "timestamp": 10, "fields": fields(price=1, tags=["x"])},
        {"event": "user", "user": "u", "timestamp": 20, "fields": fields(age=40)},
        ranking("r1", 5), ranking("r2", 20), ranking("r3", 40), ranking("r4", 40, price=9),
        {"event": "interaction", "type": "purchase", "ranking": "r2", "item": "a"},
        {"event": "interaction", "type": "click", "ranking": "r5", "item": "a"},
    ]  # fmt: skip
    shop.configure(
        '[logs]\nguardrails = ["purchase"]\n'
        '[features]\ncontext = {age = "number"}\nitem = {price = "number", tags = "tags"}'
    )
    shop.drop("a.jsonl", jsonl_of(events))
    shop.ingest().drop("b.jsonl", jsonl_of([ranking("r5", 50)]))
    assert shop.ingest().rows.select("price", "tags", "age", "click", "purchase").rows() == [
        (None, None, None, False, None),
        (1, ["x"], 40, False, 1),
        (2, ["x"], 40, False, None),
        (9, ["x"], 40, False, None),
        (2, ["x"], 40, True, None),
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_hive_folders_are_columns(suffix, shop, clean):
    log = clean_frame().drop("timestamp")
    folders = {"a%2Fb": log[:60], "__HIVE_DEFAULT_PARTITION__": log[60:]}
    for value, part in folders.items():
        file = shop.drop(f"not=this/t/dt=2026-03-01/user_id=x/experiment={value}/0.{suffix}", "")
        getattr(part, f"write_{suffix}")(file)
    rows = through_init(shop).rows
    assert rows.drop("timestamp", "experiment").equals(clean.rows.drop("timestamp", "experiment"))
    assert rows["timestamp"].unique().to_list() == [datetime(2026, 3, 1)]
    assert (shop.column("experiment", "r0")[0], shop.column("experiment", "r39")[0]) == (
        "a/b",
        None,
    )


def test_equal_files_in_two_hive_folders_are_both_read(shop):
    for name in "xy":
        shop.drop(f"list_id={name}/0.csv", "position,item_id,click\n1,a,0\n")
    assert shop.ingest().lists["list_id"].to_list() == ["x", "y"]
