"""The warehouse over time: files that repeat, grow, change, go, and are taken back."""

import random
import shutil

import duckdb
import polars as pl
import pytest

from evalgen.errors import EvalgenError
from evalgen.logs.names import FILE_DATE
from evalgen.logs.sources import LogFile
from tests.logs.samples import CLEAN, FEATURES, HEADER, LINES, Shop, clean_frame, csv_of, jsonl_of

BROKEN = CLEAN.replace("r0,2026-03-01T08:00:00Z,u0,2,i4,0", "r0,2026-03-01T08:00:00Z,u0,2,i4,x")


@pytest.mark.parametrize("seed", range(5))
def test_any_order_split_and_repetition_gives_the_same_content(seed, shop, clean):
    chance = random.Random(seed)
    rows = clean_frame().to_dicts()
    rows += chance.choices(rows, k=40)
    rows += [row | {"click": 0, "price": None} for row in chance.choices(rows, k=20)]
    chance.shuffle(rows)
    cuts = [0, *sorted(chance.sample(range(1, len(rows)), 3)), len(rows)]
    for n in range(4):
        part = pl.DataFrame(rows[cuts[n] : cuts[n + 1]], schema=clean_frame().schema)
        write, suffix = chance.choice(
            [(part.write_csv, "csv"), (part.write_parquet, "parquet"), (part.write_ndjson, "jsonl")]
        )
        write(shop.root / "logs" / f"{chance.random()}.{suffix}")
        if chance.random() < 0.5:
            shop.ingest()
    assert shop.ingest().rows.equals(clean.rows)
    assert (shop.totals, shop.version) == (clean.totals, clean.version)


def test_a_second_ingest_does_not_even_hash_and_the_version_follows_the_content(shop, monkeypatch):
    shop.drop("a.csv", CLEAN)
    version = shop.ingest().version
    with monkeypatch.context() as patch:
        patch.delattr(LogFile, "digest")
        assert (shop.ingest().loaded, shop.version) == ([], version)
    shop.drop("b.csv", csv_of(LINES[:7]))
    assert shop.ingest().version == version
    shop.drop("c.csv", csv_of([LINES[0].replace("i3,0", "i3,1")]))
    assert shop.ingest().version != version


def test_rows_outlive_their_file_a_move_and_new_settings(tmp_path, clean):
    shop = Shop(tmp_path / "here", "")
    file = shop.drop("log.csv", CLEAN.replace("user_id", "who"))
    assert shop.ingest().totals.users == 0
    file.unlink()
    moved = Shop(
        shutil.move(shop.root, tmp_path / "it's [there]"), '[features.item]\ncategory = "number"'
    )
    assert "Its rows are kept" in moved.ingest().refused["logs/log.csv"]
    moved.configure(FEATURES + '[logs.columns]\nuser_id = "who"')
    assert moved.ingest().rows.equals(clean.rows)
    assert moved.refused == {}


def test_a_file_that_is_still_being_written(shop, clean):
    for cut in (0, 20, len(HEADER) + 9, 300, CLEAN.index("13.25") + 4, len(CLEAN)):
        shop.drop("log.csv", CLEAN[:cut])
        assert shop.ingest().refused == {}
    assert (shop.version, shop.totals) == (clean.version, clean.totals)
    assert len(list((shop.root / "state/warehouse/copies").iterdir())) == 1


def test_a_name_that_is_reused_keeps_the_earlier_lists(shop, clean):
    shop.drop(
        "latest.csv", csv_of([line.replace("sport", "typo") for line in LINES[57:60]] + LINES[:57])
    )
    shop.ingest().drop("latest.csv", csv_of(LINES[57:]))
    assert shop.ingest().version == clean.version
    shop.configure(FEATURES + '[logs]\ndecimal = "."')
    assert shop.ingest().version == clean.version


@pytest.mark.parametrize(
    "day_two",
    [
        clean_frame().with_columns(pl.col("timestamp").str.replace("2026-03", "2026-04")),
        clean_frame().with_columns(pl.col("item_id", "user_id") + "0"),
        clean_frame().drop("timestamp", "user_id").with_columns(pl.col("item_id") + "0"),
    ],
)
def test_list_ids_that_restart_do_not_replace_the_day_before(day_two, shop, clean):
    shop.drop("export.csv", CLEAN)
    file = shop.ingest().drop("export.csv", day_two.head(60).write_csv())
    assert "reuses the list ids of its earlier version" in shop.ingest().refused["logs/export.csv"]
    assert shop.version == clean.version
    shop.drop("export.csv", day_two.with_columns(list_id="2-" + pl.col("list_id")).write_csv())
    assert (shop.ingest().totals.lists, shop.refused) == (80, {})
    shop.drop("export.csv", day_two.write_csv())
    with shop.open() as warehouse:
        assert warehouse.withdraw(file)
    assert (shop.ingest().totals.lists, shop.refused) == (80, {})
    with shop.open() as warehouse:
        assert not warehouse.withdraw(file)
        warehouse.restore(file)
    assert (shop.ingest().totals.lists, shop.refused) == (40, {})


@pytest.mark.parametrize(
    "mistake",
    [
        pl.col("timestamp").str.replace("Z", "-08:00"),
        pl.col("item_id") + ".0",
        pl.col("user_id") + "?",
        (pl.col("click") + 1) % 2,
        pl.col("price") * 100,
    ],
)
def test_a_whole_column_can_be_mended_in_place(mistake, shop, clean):
    shop.drop("export.csv", clean_frame().with_columns(mistake).write_csv())
    assert shop.ingest().version != clean.version
    shop.drop("export.csv", CLEAN)
    assert (shop.ingest().version, shop.refused) == (clean.version, {})


def test_files_may_gain_a_column(shop):
    shop.drop("a.csv", clean_frame().head(60).drop("price").write_csv())
    shop.drop("b.csv", clean_frame().tail(63).write_csv())
    assert shop.ingest().rows["price"].count() == 63


def test_a_refused_file_stores_nothing_and_stops_no_other(shop, clean, evalgen):
    bad = shop.drop("a.csv", csv_of(f"x{line}" for line in LINES).replace(",0,sport", ",?,sport"))
    shop.drop("b.csv", CLEAN)
    code, _, said = evalgen("ingest", "--project", shop.root)
    assert code == 1
    assert "Refused logs/a.csv" in said and "first on line 3: click is not 0/1" in said
    assert shop.ingest().totals == clean.totals
    assert evalgen("withdraw", bad, "--project", shop.root)[0] == 0
    assert evalgen("ingest", "--project", shop.root)[0] == 0


def test_a_file_that_contradicts_the_history_cannot_quarantine_it(shop, clean):
    shop.drop("a.csv", CLEAN)
    shop.drop("b.csv", csv_of(line.replace(",i", ",other") for line in LINES))
    assert "differ in item_id" in shop.ingest().refused["logs/b.csv"]
    assert shop.totals == clean.totals


@pytest.mark.parametrize("name", ["log.csv", "mended.csv"])
def test_a_mended_file_releases_its_lists(name, shop, clean):
    shop.drop("log.csv", BROKEN)
    assert shop.ingest().totals.quarantined_lists == 1
    shop.drop(name, CLEAN)
    assert (shop.ingest().totals, shop.version) == (clean.totals, clean.version)


def test_the_quarantine_can_be_listed_exported_and_mended(shop, evalgen, tmp_path):
    rival = LINES[3].replace(",i0,", ",=rival(),")
    shop.drop("log.csv", BROKEN + rival + "\n")
    shop.ingest()
    assert "logs/log.csv:3: list 'r0': click is" in evalgen("quarantine", "--project", shop.root)[1]
    evalgen("quarantine", "--out", tmp_path / "q.csv", "--project", shop.root)
    exported = pl.read_csv(tmp_path / "q.csv")
    assert exported["quarantine_line"].to_list() == [2, 3, 4, 5, 6, 7, 122]
    assert exported["item_id"][-1] == "'=rival()"
    mended = exported.filter(pl.col("quarantine_line") != 5).with_columns(click=0)
    shop.drop("mended.csv", mended.write_csv())
    assert (shop.ingest().totals.lists, shop.totals.quarantined_lists) == (40, 0)
    assert shop.column("item_id", "r1")[0] == "=rival()"


def test_a_withdrawn_file_stays_out_until_restored(shop, clean, evalgen, monkeypatch):
    content = csv_of([LINES[0].replace("i3", "rival"), "new,,u,1,i,1,c,1"])
    shop.drop("a.csv", CLEAN)
    shop.drop("b.csv", content)
    with_both = shop.ingest().totals
    monkeypatch.chdir(shop.root / "logs")
    assert evalgen("withdraw", "b.csv", "--project", shop.root)[0] == 0
    shop.drop("b again.csv", content)
    assert (shop.ingest().totals, shop.version) == (clean.totals, clean.version)
    assert evalgen("withdraw", "c.csv", "--project", shop.root)[0] == 1
    assert evalgen("restore", "logs/b.csv", "--project", shop.root)[0] == 0
    assert shop.ingest().totals == with_both != clean.totals


def test_an_erased_user_leaves_no_bytes_and_stays_erased(shop, evalgen):
    secret = "person-2718281828"
    shop.drop("a.csv", CLEAN.replace(",u1,", f",{secret},"))
    seen = {"event": "interaction", "type": "view", "user": secret, "ranking": "r", "item": "i"}
    shop.drop("b.jsonl", jsonl_of([seen]))
    shop.ingest()
    (shop.root / "state/datasets/old").mkdir(parents=True)
    assert "Lists erased: 5" in evalgen("erase", secret, "--project", shop.root)[1]
    assert not (shop.root / "state/datasets").exists()
    shop.drop("c.csv", csv_of([f"new,,{secret},1,i,0,c,1", "new,,,2,i,0,c,1", "r1,,,9,i,0,c,1"]))
    assert (shop.ingest().totals.lists, shop.totals.users) == (35, 8)
    folder = shop.root / "state/warehouse"
    assert secret.encode() not in (folder / "warehouse.duckdb").read_bytes()
    assert not any(secret in pl.read_parquet(c).write_json() for c in folder.glob("copies/*"))


def test_a_newer_format_is_refused(shop):
    shop.ingest()
    with duckdb.connect(shop.root / "state/warehouse/warehouse.duckdb") as db:
        db.execute("UPDATE meta SET format = 99")
    with pytest.raises(EvalgenError, match=r"format 99.*Upgrade"):
        shop.ingest()


def test_snapshots_that_are_alike_are_read_and_withdrawn_one_by_one(shop):
    shop.configure(f'{FEATURES}[logs]\nitems = ["items-*"]\ncolumns.timestamp = "{FILE_DATE}"')
    lists = (f"{day},2026-03-0{day} 12:00,1,i,0" for day in range(1, 6))
    shop.drop("log.csv", csv_of(lists, "list_id,timestamp,position,item_id,click"))
    for day, price in enumerate("1121", 1):
        file = shop.drop(f"items-2026-03-0{day}.csv", f"item_id,price\ni,{price}\n")
    with shop.ingest().open() as warehouse:
        warehouse.withdraw(file)
    shop.drop("items-2026-03-05.csv", file.read_bytes())
    assert shop.ingest().rows["price"].to_list() == [1, 1, 2, 2, 1]
