"""Features that were computed from the very clicks that they are to predict."""

import numpy as np
import polars as pl
import pytest

from evalgen.errors import EvalgenError
from evalgen.logs.init import create_project
from evalgen.logs.leaks import leak_in, refuse_leaks
from evalgen.project import Project
from evalgen.schema.columns import Features
from tests.logs.hindsight import DATED, HONEST, LEAKY, simulate

OWN = ("list_id", "position", "item_id", "user_id", "timestamp", "click")


def flagged(log, names, of_list=False):
    return [name for name in names if leak_in(log.with_columns(value=name), of_list=of_list)]


@pytest.mark.parametrize(
    ("key", "lists", "owners", "spread"),
    [("item_id", 2000, 5000, 0), ("user_id", 3000, 1000, 1)],
)
def test_what_knows_the_noise_leaks_and_what_is_merely_strong_does_not(key, lists, owners, spread):
    log = simulate(0, lists, owners, key=key, spread=spread)
    assert flagged(log, [*HONEST, *LEAKY], of_list=key == "user_id") == [*LEAKY]


def test_a_dated_table_may_count_the_days_before_but_not_its_own(shop):
    log = simulate(0, 4000, 100)
    shop.drop("log.csv", log.select(OWN).write_csv())
    table = log.select("item_id", *DATED, pl.col("timestamp").dt.date()).unique()
    shop.drop("items.csv", table.write_csv())
    declared = "".join(f'{name} = "number"\n' for name in DATED)
    shop.configure(f'[logs]\nitems = ["items.csv"]\n[features.item]\n{declared}')
    with shop.ingest().open() as warehouse:
        assert shop.rows["same_day_ctr"].sum() == pytest.approx(log["same_day_ctr"].sum())
        honest = {"yesterday_ctr": "number", "clicks_so_far": "number"}
        refuse_leaks(warehouse, Features(item=honest))
        with pytest.raises(EvalgenError, match="'same_day_ctr' gives the outcome away"):
            refuse_leaks(warehouse, warehouse.project.settings.features)


def test_clicks_that_are_even_by_themselves_are_no_leak():
    """Every list has one click, so a user's number of lists is their number of clicks."""
    user = np.random.default_rng(0).integers(0, 300, 2000).repeat(5)
    row = pl.int_range(pl.len())
    log = pl.DataFrame({"user_id": user}).with_columns(
        list_id=row // 5, item_id=row % 50, click=row % 5 == 0, visits=pl.len().over("user_id") / 5
    )
    assert flagged(log, ["visits"], of_list=True) == []


def test_clicks_that_follow_a_rule_without_any_noise_are_no_leak():
    lists, slot = np.divmod(np.arange(10_000), 5)
    item = (lists + slot) % 100
    log = pl.DataFrame({"list_id": lists, "item_id": item, "click": (item < 50) & (slot < 2)})
    assert flagged(log.with_columns(user_id=None, price=item * 1.0), ["price"]) == []


@pytest.mark.parametrize(("key", "scope"), [("item_id", "item"), ("user_id", "context")])
def test_init_leaves_out_and_run_refuses_a_tables_ctr(shop, key, scope):
    log = simulate(1, 600, 300, key=key, spread=0.3)
    table = log.select(key, "ctr", "click_count", "price", "earlier_ctr").unique(key)
    shop.drop("log.csv", log.select(OWN).write_csv())
    shop.drop(f"{key[:4]}s.csv", table.write_csv())
    settings = shop.root / "evalgen.toml"
    settings.unlink()
    create_project(shop.root, [shop.root / "logs"])
    assert {*Project(shop.root).settings.features.kinds} == {"price", "earlier_ctr"}
    assert "'ctr': it gives the outcome away: it was computed from" in settings.read_text()

    heading = f"[features.{scope}]"
    shop.configure(settings.read_text().replace(heading, f'{heading}\nctr = "number"'))
    with shop.ingest().open() as warehouse:
        refuse_leaks(warehouse, Features(**{scope: {"price": "number", "earlier_ctr": "number"}}))
        with pytest.raises(EvalgenError, match=r"'ctr' gives the outcome away.*timestamp column"):
            refuse_leaks(warehouse, warehouse.project.settings.features)
