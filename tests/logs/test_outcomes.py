"""Outcomes add up, come late, and count once."""

import json

import polars as pl

from evalgen.logs.accounts import Accounts
from evalgen.logs.export import write_table
from evalgen.logs.quarantine import quarantined_rows
from evalgen.project import Project
from evalgen.ranking.feedback import FeedbackParser
from evalgen.settings.serving import Limits
from serving.journal import Journal
from tests.logs.samples import csv_of, jsonl_of, served

SETTINGS = '[logs]\noutcomes = { purchase = ["orders*"], revenue = ["orders*"] }\n'
LISTS = """list_id,timestamp,user_id,session_id,position,item_id,click,revenue
early,2026-03-01 10:00:00,ann,s1,1,a,1,
early,2026-03-01 10:00:00,ann,s1,2,b,1,
early,2026-03-01 10:00:00,ann,s1,3,c,1,40
late,2026-03-03 10:00:00,ann,s2,1,a,1,
late,2026-03-03 10:00:00,ann,s2,2,b,0,
guest,2026-03-03 11:00:00,,s3,1,a,1,
named,2026-03-04 10:00:00,bob,s4,1,a,0,
named,2026-03-04 10:00:00,bob,s4,2,b,0,50
named,2026-03-04 10:00:00,bob,s4,2,b,0,50
named,2026-03-04 10:00:00,bob,s4,3,c,0,
"""
COLUMNS = "order_id,list_id,position,item_id,user_id,session_id,timestamp,amount"
TOTALS = "order_id,list_id,item_id,total"
ORDERS = [
    "1,,,a,ann,,2026-03-02 09:00:00,30",  # before her later click
    "1,,,b,ann,,2026-03-02 09:00:00,5",  # the same order
    "2,,,a,ann,,2026-03-03,50.1",  # some time on the day of that click
    "3,,,b,ann,,2026-03-05 09:00:00,7",  # it was shown again, but not clicked
    "4,,,b,ann,,2026-03-08 10:00:01,99",  # a second too late
    "5,,,a,cat,s3,2026-03-03 12:00:00,20",  # she signed in to pay
    "6,named,1,,,,,30",
    "7,named,,a,,,,50",
    "8,named,,b,,,,50",  # the list's own row has it too
    "9,named,,x,,,,1",
    "10,lost,,a,,,,1",
    ",named,,c,,,,2",
    ",named,,c,,,,2",
]
REFUNDS = [
    "1,,,a,ann,,2026-04-01 09:00:00,-10",  # of her first order, in two parts
    "1,,,a,ann,,2026-04-02 09:00:00,(5.00)",
    "r1,,,a,ann,,2026-04-01 09:00:00,0.2-",  # of her last
    "r2,,,c,ann,,2026-04-01 09:00:00,-15",  # of one that only the list's own row has
    "4,,,b,ann,,2026-04-01 09:00:00,-99",  # of one that went nowhere
]
CREDITED = {
    ("early", "a"): (0, 15), ("early", "b"): (2, 12), ("early", "c"): (None, 25),
    ("late", "a"): (0, 49.9), ("guest", "a"): (1, 20),
    ("named", "a"): (2, 80), ("named", "b"): (1, 50), ("named", "c"): (2, 4),
}  # fmt: skip


def credited(shop, *outcomes):
    rows = shop.rows.select("list_id", "item_id", *outcomes or ("purchase", "revenue")).rows()
    return {row[:2]: row[2:] for row in rows if any(value is not None for value in row[2:])}


def accounts(shop):
    return Accounts.read(Project(shop.root))


def test_orders_add_up_once_in_any_order_of_ingests(shop):
    shop.configure(SETTINGS)
    shop.drop("orders-refunds.csv", csv_of(REFUNDS, COLUMNS))
    shop.drop("orders-1.csv", csv_of(ORDERS[:8], COLUMNS))
    assert shop.ingest().totals.lists == 0
    shop.drop("lists.csv", LISTS)
    shop.drop("orders-2.csv", csv_of(ORDERS[4:], COLUMNS))
    shop.drop("orders-3.csv", csv_of(ORDERS[-3:], COLUMNS))
    assert credited(shop.ingest()) == CREDITED
    assert accounts(shop).events["revenue"] == {
        "credited": 13, "no_click": 2, "no_list": 1, "not_shown": 1,
    }  # fmt: skip
    assert "4 of 17 events of 'revenue' are credited to no shown" in accounts(shop).sentences[1]

    before = shop.version
    shop.configure(SETTINGS + "attribution_days = 0.5")
    assert ("early", "b") not in credited(shop.ingest()) and shop.version != before
    shop.configure(SETTINGS)
    with shop.open() as warehouse:
        warehouse.withdraw("logs/orders-refunds.csv")
    assert credited(shop.ingest())["early", "a"] == (1, 30)
    with shop.open() as warehouse:
        warehouse.restore("logs/orders-refunds.csv")
    assert shop.ingest().version == before

    with shop.open() as warehouse:
        assert warehouse.erase(["ann", "cat"]) == 3
        left = warehouse.db.sql("SELECT DISTINCT list_id FROM events ORDER BY 1").fetchall()
    assert left == [("lost",), ("named",)]
    copies = (shop.root / "state/warehouse/copies").iterdir()
    assert not any("ann" in str(pl.read_parquet(c).rows()) for c in copies)


def test_what_an_export_calls_its_values(shop):
    shop.configure(
        """[logs]
        columns = { event_id = "Bestellung" }
        select = { "shop.json" = "SELECT list_id, unnest(lines, max_depth := 2) FROM file" }
        [logs.outcomes]
        cart = ["carts.csv", "mixed.csv"]
        dwell = ["stays.csv", "mixed.csv"]
        purchase = ["bought.csv", "units.csv"]
        refunds = ["back.csv"]
        revenue = ["units.csv", "back.csv", "shop.json", "unknown.csv", "totals*", "nobody*"]"""
    )
    files = {
        "lists.csv": "list_id,position,item_id,click\nx,1,a,1\nx,2,b,0\n",
        "carts.csv": "list_id,item_id\nx,a\n",
        "bought.csv": "list_id,item_id\nx,a\n",
        "stays.csv": "list_id;item_id;value\nx;a;1,5\n",
        "mixed.csv": "list_id,item_id,outcome,value\nx,b,cart,1\nx,b,dwell,40\n",
        "units.csv": "Bestellung,line,list_id,item_id,price,qty\n"
        "1,1,x,b,$10,3\n1,2,x,b,$10,3\n1,2,x,b,$10,3\n",
        "back.csv": "list_id,item_id,value\nx,b,-10\n",
        "shop.json": jsonl_of([{"list_id": "x", "lines": [{"item_id": "a", "revenue": 9.5}]}]),
        "unknown.csv": "list_id,item_id,Umsatz\nx,b,70\n",
        "totals.csv": csv_of((f"{n // 2},y,{n},{n // 2}" for n in range(20)), TOTALS),
        "nobody.csv": "item_id,revenue\na,5\n",
    }
    for name, content in files.items():
        shop.drop(name, content)
    assert credited(shop.ingest(), "cart", "dwell", "purchase", "refunds", "revenue") == {
        ("x", "a"): (1, 1.5, 1, None, 9.5),
        ("x", "b"): (1, 40, 2, 1, 50),
    }
    assert "no column called 'revenue' or 'value'" in shop.refused["logs/unknown.csv"]
    assert "seems to be the order's total" in shop.refused["logs/totals.csv"]
    assert "no user_id column" in shop.refused["logs/nobody.csv"]


def test_a_file_of_orders_is_overwritten_and_mended(shop):
    shop.configure(SETTINGS)
    shop.drop("lists.csv", LISTS)
    orders = [f"{n},named,,a,,,,1" for n in range(30)]
    shop.drop("orders.csv", csv_of([*orders, "x,named,,c,,,,90"], COLUMNS))
    shop.ingest().drop(
        "orders.csv", csv_of([*orders[5:], "x,named,,c,,,,9", "y,named,,c,,,,1O"], COLUMNS)
    )
    found = credited(shop.ingest())
    assert (found["named", "a"], found["named", "c"]) == ((30, 30), (1, 9))
    assert shop.faults["line"].to_list() == [28] and shop.totals.quarantined_lists == 0
    with shop.open() as warehouse:
        write_table([quarantined_rows(warehouse)], shop.root / "rows.csv")
    shop.drop("mended.csv", (shop.root / "rows.csv").read_text().replace("1O", "10"))
    assert credited(shop.ingest())["named", "c"] == (2, 19) and shop.faults.is_empty()


def test_rows_of_other_layouts_add_up(shop):
    shop.configure(
        """[logs]
        guardrails = ["revenue"]
        outcomes.purchase = ["orders.csv"]
        [logs.select]
        "stream.csv" = "SELECT *, type='tap' AS click_event, type='buy' AS outcome_event FROM file"
        """
    )
    shop.drop(
        "joined.csv",
        "list_id,position,item_id,click,order_id,revenue\nj,1,a,1,1,30\nj,1,a,1,2,50\nj,2,b,0,,\n",
    )
    shop.drop(
        "stream.csv",
        """type,list_id,position,item_id,user_id,timestamp,revenue
        view,s,1,a,u,2026-03-01 10:00:00,
        view,s,2,b,u,2026-03-01 10:00:00,
        tap,s,,a,u,2026-03-01 10:01:00,3
        tap,s,,a,u,2026-03-01 10:02:00,4
        tap,s,,a,u,2026-03-01 10:02:00,4
        buy,s,,b,u,2026-03-01 10:03:00,30
        buy,,,b,u,2026-03-01 10:04:00,50""".replace("  ", ""),
    )
    bought = {"event": "interaction", "type": "purchase", "item": "a", "user": "v", "timestamp": 99}
    paid = [bought | {"id": n, "fields": [{"name": "revenue", "value": n}]} for n in (30, 50, 50)]
    shown = {"event": "ranking", "id": "m", "timestamp": 5, "user": "v", "items": [{"id": "a"}]}
    shop.drop("events.jsonl", jsonl_of([shown, bought | {"type": "click", "ranking": "m"}, *paid]))
    assert credited(shop.ingest()) == {
        ("j", "a"): (None, 80), ("m", "a"): (2, 80), ("s", "a"): (None, 7), ("s", "b"): (None, 30),
    }  # fmt: skip
    assert shop.rows.filter(list_id="s")["click"].to_list() == [True, False]


def test_feedback_adds_to_files_and_is_no_click(shop):
    parser, journal = FeedbackParser([], Limits()), Journal(shop.root / "logs")

    def send(*events):
        assert journal.feedback(*parser.events(json.dumps(events).encode()))

    shop.configure(SETTINGS)
    shop.drop("served/lists.jsonl", jsonl_of([served("x", 60)]))
    order = {"list_id": "x", "item_id": "c", "outcome": "revenue", "value": 30, "event_id": 7}
    send(order, order)
    assert shop.ingest().totals.lists == 0  # An order is no sign that clicks are arriving.
    anonymous = {"user_id": "u", "item_id": "a", "outcome": "revenue", "value": 2}
    send({"list_id": "x", "item_id": "a"}, anonymous, anonymous, anonymous | {"outcome": "like"})
    shop.drop("orders.csv", csv_of(["7,,,c,u,,2026-03-01,30", "8,x,,c,,,,50"], COLUMNS))
    assert credited(shop.ingest(), "revenue") == {("x", "c"): (80,), ("x", "a"): (4,)}
    assert shop.rows["click"].to_list() == [False, True]
    assert accounts(shop).undeclared == {"like": 1}

    shop.configure(SETTINGS + 'guardrails = ["like"]')
    assert credited(shop.ingest(), "like") == {("x", "a"): (2,)}
    with shop.open() as warehouse:
        warehouse.erase(["u"])
        assert not warehouse.db.sql("FROM events").fetchall()
    assert not any('"u"' in file.read_text() for file in (shop.root / "logs/served").iterdir())
