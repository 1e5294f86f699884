"""The outcomes that `init` finds, and the totals that its settings then give."""

import json

import numpy as np
import polars as pl
import pytest

from evalgen.errors import EvalgenError
from evalgen.logs.init import create_project
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project

SIZE, RNG = 1600, np.random.default_rng(0)
ROW, ITEM = np.arange(SIZE), np.concatenate([RNG.permutation(40)[:4] for _ in range(SIZE // 4)])
CLICK = RNG.random(SIZE) < 0.25
BOUGHT = CLICK & (RNG.random(SIZE) < 0.2)
SHOWN = pl.DataFrame({
    "list_id": ROW // 4, "position": 1 + ROW % 4, "item_id": ITEM, "user_id": ROW // 4 % 90,
    "timestamp": 1772352000 + 600 * (ROW // 4), "price": 10.0 + ITEM,
})  # fmt: skip
LISTS, ORDERS = SHOWN.with_columns(click=CLICK), SHOWN.filter(BOUGHT)
CLICKS = SHOWN.filter(CLICK).select("list_id", "item_id")
SALES = {"purchase": len(ORDERS), "revenue": ORDERS["price"].sum()}


def written(root, **tables):
    (root / "logs").mkdir()
    for name, table in tables.items():
        table.write_csv(root / "logs" / f"{name}.csv")
    return root / "logs"


def totals(project):
    with Warehouse.open(project) as warehouse:
        assert not warehouse.ingest().refused
        rows = warehouse.db.sql("FROM impressions").pl()
    return {name: rows[name].sum() for name in ("click", *project.settings.outcomes)}


def test_outcome_columns_are_told_from_what_is_known_beforehand(tmp_path, capsys):
    outcomes = {
        "Added To Cart": BOUGHT | (RNG.random(SIZE) < 0.05),  # also without a click
        "order_value": np.where(BOUGHT, 10.0 + ITEM, np.nan),
        "x9": CLICK * RNG.integers(1, 99, SIZE),
        "watch_seconds": RNG.exponential(5, SIZE),
        "returned": BOUGHT & (ROW % 9 == 0),
    }
    features = {
        "sales": 50 * ITEM + ROW // 100,
        "free_returns": ITEM < 3,
        "likes": RNG.random(SIZE),
    }
    neither = {
        "click_ts": CLICK * (1772352000 + ROW),
        "order_id": BOUGHT * ROW,
        "opened": CLICK,
        "converted": np.bincount(ROW // 4, BOUGHT)[ROW // 4],
    }
    logs = written(tmp_path, log=LISTS.with_columns(**outcomes, **features, **neither))
    settings = create_project(tmp_path, [logs]).settings
    assert settings.goal.guardrails == dict.fromkeys(outcomes.keys() - {"returned"}, 1)
    assert {*settings.outcomes} == {*outcomes}
    assert [*settings.features.kinds] == ["price", *features]
    assert "Took 'x9' as an outcome" in capsys.readouterr().err


def typed(**rows):
    return pl.concat(each.with_columns(event_type=pl.lit(name)) for name, each in rows.items())


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        (
            {"shown": SHOWN, "clicks": CLICKS, "purchases": ORDERS.drop("user_id", "timestamp")},
            SALES,
        ),
        (
            {
                "shown": LISTS.with_columns(revenue=ITEM),
                "export": ORDERS.select(
                    customer_id="user_id", sku="item_id", ordered_at="timestamp", amount="price"
                ),
            },
            {"purchase": SALES["purchase"], "revenue_events": SALES["revenue"]},
        ),
        (
            {
                "shown": SHOWN,
                "events": typed(
                    click=SHOWN.filter(CLICK), add_to_cart=SHOWN[:7], purchase=ORDERS, hover=SHOWN
                ),
            },
            SALES | {"add_to_cart": 7},
        ),
        (
            {
                "shown": LISTS,
                "events": typed(cart=ORDERS[:5], purchase=ORDERS).drop("list_id", "position"),
            },
            SALES | {"cart": 5},
        ),
        (
            {
                "shown": LISTS,
                "refunds": CLICKS[:3].with_columns(amount=9),
                "dwell": CLICKS[:4].with_columns(seconds=5),
            },
            {"return": 3, "seconds": 20},
        ),
        (
            {
                "shown": LISTS,
                "orders": ORDERS,
                "refunds": ORDERS[:2].select(
                    "user_id", "item_id", refunded_at="timestamp", amount=9
                ),
            },
            SALES | {"revenue": SALES["revenue"] - 18, "return": 2},
        ),
        (
            {
                "shown": SHOWN.with_columns(likes=ITEM),
                "taps": CLICKS.with_columns(dwell_ms=2, page=1, price=5, likes=3),
            },
            {"dwell_ms": 2 * len(CLICKS)},
        ),
    ],
    ids=["by list", "by user", "types", "types by user", "others", "refunds", "with the clicks"],
)
def test_events_in_other_files_are_outcomes_and_never_clicks(tmp_path, tables, expected):
    project = create_project(tmp_path, [written(tmp_path, **tables)])
    assert totals(project) == {"click": len(CLICKS), **expected}
    assert {*project.settings.logs.guardrails} == {*expected} - {"return"}


def test_orders_that_cannot_be_credited_are_no_table_of_features(tmp_path):
    logs = written(tmp_path, shown=LISTS, orders=ORDERS.select("user_id", "item_id", "price"))
    with pytest.raises(EvalgenError, match=r"orders\.csv.*no timestamp column"):
        create_project(tmp_path, [logs])


def test_metaranks_other_interactions_are_outcomes(tmp_path):
    ranking = {"event": "ranking", "id": "r", "items": [{"id": "a"}, {"id": "b"}]}
    events = [ranking] + [
        {"event": "interaction", "id": kind, "ranking": "r", "item": "a", "type": kind}
        for kind in ("click", "impression", "purchase", "dislike")
    ]
    (written(tmp_path) / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    goal = create_project(tmp_path, [tmp_path / "logs"]).settings.goal
    assert goal.guardrails == {"purchase": 1, "dislike": -1}


def test_the_objective_is_checked_against_the_logs(tmp_path, evalgen):
    logs = written(tmp_path, log=LISTS.with_columns(cart=BOUGHT, Revenue=BOUGHT * 9.5))

    def init(folder, *objective):
        options = (part for each in objective for part in ("--objective", each))
        return evalgen("init", tmp_path / folder, "--logs", logs, *options)

    for wrong, said in (
        ("profit", "They have: 'click', 'cart', 'Revenue'"),
        ("price", "no such outcome"),
        ("cart=-1", "a weight above 0"),
        ("cart=nan", "objective"),
        ("cart=much", "click=0.05"),
    ):
        code, _, error = init("p", wrong)
        assert code and said in error and not (tmp_path / "p").exists()
    init("p", "revenue"), init("q", "revenue", "click=0.05")
    alone, mixed = (Project(tmp_path / name).settings for name in "pq")
    assert (alone.objective, alone.logs.guardrails) == ({"Revenue": 1}, ["cart"])
    assert mixed.objective == {"Revenue": 1, "click": 0.05}
    assert mixed.logs.guardrails == ["cart", "Revenue"]
