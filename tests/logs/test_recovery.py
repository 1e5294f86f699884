"""The copies, erasures and withdrawals outlive the database."""

import pytest

from evalgen.errors import EvalgenError
from tests.logs.samples import CLEAN, LINES, csv_of

WITHDRAWN = csv_of(["out,,u,1,i,1,c,1"])


@pytest.fixture
def folder(shop):
    """The warehouse of a shop that has deleted its logs. `backup` is its database at first."""
    folder = shop.root / "state/warehouse"
    files = [shop.drop("a.csv", csv_of(LINES[:60]))]
    shop.ingest()
    (shop.root / "backup").write_bytes((folder / "warehouse.duckdb").read_bytes())
    files += [shop.drop("b.csv", csv_of(LINES[60:])), shop.drop("c.csv", WITHDRAWN)]
    with shop.ingest().open() as warehouse:
        warehouse.erase(["u1"])
        warehouse.withdraw(files[-1])
        shop.version = warehouse.version
    for file in files:
        file.unlink()
    return folder


def assert_whole(shop):
    version = shop.version
    assert (shop.ingest().version, shop.totals.lists, shop.refused) == (version, 35, {})
    shop.drop("again.csv", CLEAN)
    shop.drop("c again.csv", WITHDRAWN)
    assert shop.ingest().version == version


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 50],
    "wrong checksum": lambda content: content[:100] + b"damage" + content[106:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_named_and_rebuilt_once_it_is_moved(damage, shop, folder, evalgen):
    file = folder / "warehouse.duckdb"
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    code, _, said = evalgen("ingest", "--project", shop.root)
    assert code == 1 and "warehouse.duckdb" in said and "move it out of the project" in said
    file.unlink()
    assert_whole(shop)


def test_an_old_database_forgets_nothing(shop, folder):
    (shop.root / "backup").replace(folder / "warehouse.duckdb")
    assert_whole(shop)


def test_a_damaged_index_is_written_again(shop, folder):
    (folder / "index.json").write_text('{"saves": ')
    shop.ingest()
    (folder / "warehouse.duckdb").unlink()
    assert_whole(shop)


def test_without_either_nothing_is_deleted(shop, folder):
    (folder / "index.json").unlink()
    aside = (folder / "warehouse.duckdb").rename(shop.root / "aside")
    for _ in range(2):
        with pytest.raises(EvalgenError, match=r"Nothing has been deleted\. Put either file back"):
            shop.ingest()
    aside.rename(folder / "warehouse.duckdb")
    assert_whole(shop)


def test_a_rebuild_keeps_the_copies_that_it_cannot_account_for(shop, folder, evalgen):
    (folder / "copies/unknown.parquet").write_bytes(b"rows")
    (folder / "warehouse.duckdb").unlink()
    assert_whole(shop)
    assert (folder / "unlisted/unknown.parquet").read_bytes() == b"rows"
    assert "unlisted may still hold" in evalgen("erase", "u2", "--project", shop.root)[2]


@pytest.mark.parametrize("file_is_there", [True, False])
@pytest.mark.parametrize("damage", [None, *DAMAGE])
def test_a_lost_copy_is_read_again_or_named(damage, file_is_there, shop, clean):
    file, folder = shop.drop("a.csv", csv_of(LINES[:60])), shop.root / "state/warehouse"
    [copy] = shop.ingest().root.glob("state/warehouse/copies/*")
    shop.drop("b.csv", csv_of(LINES[60:]))
    shop.ingest()
    (folder / "warehouse.duckdb").unlink()
    copy.write_bytes(DAMAGE[damage](copy.read_bytes())) if damage else copy.unlink()
    if not file_is_there:
        file.unlink()
        assert f"{copy.name} is missing or damaged" in shop.ingest().refused["logs/a.csv"]
        assert shop.totals.lists == 20
        shop.drop("a.csv", csv_of(LINES[:60]))
    assert (shop.ingest().version, shop.refused) == (clean.version, {})
