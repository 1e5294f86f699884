"""A file that is appended to: the result is that of the whole, which is stored once."""

import random

import polars as pl
import pytest

from tests.logs.samples import CLEAN, FEATURES, HEADER, LINES, Shop, csv_of

LONG = [f"{copy}{line}" for copy in "abcde" for line in LINES]
LONG[-5] = LONG[-5].replace(",2026", ",1066")
TEXT = csv_of(LONG)
TEXTS = {
    "log.csv": "Title\n" + TEXT.replace(",sport,", ',"two\nlines",').replace("\ncr5,", "\n\ncr5,"),
    "windows.csv": TEXT.replace("\n", "\r\n"),
    "mixed.csv": TEXT.replace("\nar1,", "\rar1,"),
    "log.jsonl": pl.read_csv(TEXT.encode()).write_ndjson(),
}


def copies(shop):
    return sorted(len(pl.read_parquet(file)) for file in shop.root.glob("state/*/copies/*"))


def grow(shop, name="log.csv", ends=(40, 80, 120)):
    for end in ends:
        file = shop.drop(name, csv_of(LINES[:end]))
        shop.ingest()
    return file


@pytest.mark.parametrize("name", TEXTS)
def test_any_cuts_give_the_content_and_the_lines_of_the_whole(name, shop, tmp_path):
    content, whole = TEXTS[name].encode(), Shop(tmp_path / "whole")
    whole.drop(name, content)
    for cut in (*sorted(random.Random(name).sample(range(len(content) * 3 // 4), 4)), None):
        shop.drop(name, content[:cut])
        shop.ingest()
    assert (shop.version, shop.totals) == (whole.ingest().version, whole.totals)
    assert len(shop.faults) > 0 and shop.faults.equals(whole.faults)
    assert copies(shop) == [600]
    shop.configure(FEATURES + '[logs]\ndecimal = "."')
    assert shop.ingest().totals.clicks == whole.totals.clicks


def test_an_edit_to_an_old_line_is_read(shop):
    grow(shop, ends=(40, 80))
    shop.drop("log.csv", CLEAN.replace("i3,0", "i3,1", 1))
    assert shop.ingest().column("click", "r0")[0] is True
    assert copies(shop) == [120]


def test_a_bad_end_is_judged_with_the_whole_file(shop):
    grow(shop, ends=[120]).write_text(CLEAN + "new,,u,1,i,maybe,c,1\n", encoding="utf-8")
    assert (shop.ingest().refused, shop.totals.quarantined_lists) == ({}, 1)


def test_a_rotated_file_is_known_and_is_withdrawn_whole(shop, clean):
    file = grow(shop)
    rotated = file.rename(file.with_name("log.1.csv"))
    assert (shop.ingest().loaded, shop.totals) == ([], clean.totals)
    with shop.open() as warehouse:
        warehouse.withdraw(rotated)
    assert shop.ingest().totals.lists == 0


def test_withdrawn_lines_do_not_come_back_when_the_file_grows(shop, clean):
    file = grow(shop, ends=[60])
    with shop.open() as warehouse:
        warehouse.withdraw(file)
    grow(shop, ends=[120])
    assert shop.totals.lists == 0 and "were withdrawn" in shop.refused["logs/log.csv"]
    shop.drop("log.csv", csv_of(LINES[60:]))
    assert (shop.ingest().refused, shop.totals.rows) == ({}, 60)
    with shop.open() as warehouse:
        warehouse.restore(file)
    grow(shop, ends=[120])
    assert shop.totals == clean.totals


def test_an_earlier_content_comes_back_after_part_of_it_was_replaced(shop, clean):
    grow(shop)
    shop.drop("log.csv", csv_of([LINES[0].replace("i3", "other")], HEADER))
    assert shop.ingest().column("item_id", "r0") == ["other"]
    shop.drop("log.csv", CLEAN)
    assert shop.ingest().version == clean.version
