"""A warehouse of format 2 opens whole."""

import shutil

import duckdb
import pytest

from tests.logs.samples import CLEAN, LINES, csv_of

FORMAT_2 = """
    CREATE TABLE meta AS
        SELECT 2 AS format, 'da4d15c06e47dbff 1' AS derived_from;
    CREATE SCHEMA kept;
    CREATE TABLE kept.files AS
        SELECT id, path, digest, encoding, copy, header, 'da4d15c06e47dbff' AS accepted_under
        FROM new.kept.files;
    CREATE TABLE kept.seen AS SELECT path, stamp, digest FROM new.kept.seen;
    CREATE TABLE kept.withdrawn AS SELECT path, digest FROM new.kept.withdrawn;
    CREATE TABLE kept.erased_users AS SELECT digest FROM new.kept.erased_users;
    CREATE TABLE kept.erased_lists AS SELECT list_id FROM new.kept.erased_lists"""
"""What an upgrade reads of that format, with the id that it gave the shop's settings."""
WITHDRAWN = csv_of(["out,,u,1,i,1,c,1"])


@pytest.fixture
def old(shop):
    """One of its files ends in a torn line, so it would be refused if it were judged again."""
    shop.drop("a.csv", CLEAN)
    header = "list_id,position,item_id,click,surface,incoming_position"
    shop.drop("b.csv", csv_of(["x,0,a,1,oak,high", "x,1,b,0,pine,2"], header) + "torn,")
    withdrawn = shop.drop("c.csv", WITHDRAWN)
    with shop.ingest().open() as warehouse:
        warehouse.erase(["u1"])
        warehouse.withdraw(withdrawn)
    shop.ingest()
    shutil.rmtree(shop.root / "logs")
    folder = shop.root / "state/warehouse"
    (folder / "index.json").unlink()
    new = (folder / "warehouse.duckdb").rename(shop.root / "new.duckdb")
    with duckdb.connect(folder / "warehouse.duckdb") as db:
        db.execute(f"ATTACH '{new}' AS new; {FORMAT_2}")
    return shop


@pytest.mark.parametrize("then_lost", [False, True])
def test_rows_erasures_and_withdrawals_are_kept(then_lost, old):
    totals = old.totals
    if then_lost:
        with old.open():
            pass
        (old.root / "state/warehouse/warehouse.duckdb").unlink()
    old.drop("again.csv", csv_of(LINES[:6]))
    old.drop("c again.csv", WITHDRAWN)
    assert (old.ingest().totals, old.refused, totals.lists) == (totals, {}, 36)
    rows = old.rows.filter(list_id="x").select("position", "incoming_position", "surface")
    assert rows.rows() == [(1, None, "oak"), (2, 2, "oak")]
