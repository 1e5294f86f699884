"""One file: its format, its notation, its broken rows and its limits."""

import gzip
import json
from datetime import datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalgen.errors import EvalgenError
from evalgen.logs.files import read_rows
from evalgen.settings import Settings
from tests.logs.samples import CLEAN, HEADER, LINES, clean_frame, csv_of, jsonl_of

ITEM = {"item": {"category": "category", "price": "number"}}


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", features=ITEM, **logs):
        file = tmp_path / name
        if isinstance(content, pl.DataFrame):
            content.write_parquet(file := file.with_suffix(".parquet"))
        else:
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(file, Settings.model_validate({"features": features, "logs": logs}))

    return read


def column_of(values, name):
    """A log of one-item lists, with these values in one more column."""
    rows = [f'r{n};1;a;0;"{value}"' for n, value in enumerate(values)]
    return csv_of(rows, f"list_id;position;item_id;click;{name}")


def zoned():
    time = pl.col("timestamp").str.to_datetime(time_zone="UTC", time_unit="ns")
    return clean_frame().with_columns(
        time.dt.convert_time_zone("Asia/Tokyo"),
        pl.col("click").cast(pl.Boolean),
        pl.col("category").cast(pl.Binary),
    )


SAME_AS_CLEAN = {
    "log.tsv": CLEAN.replace(",", "\t"),
    "log.CSV.GZ": gzip.compress(CLEAN.encode()),
    "log.jsonl.gz": gzip.compress(clean_frame().write_ndjson().encode()),
    "log.jsonl.zst": pa.compress(clean_frame().write_ndjson().encode(), "zstd", asbytes=True),
    "zoned.parquet": zoned(),
    "pipes and crlf.csv": CLEAN.replace(",", "|").replace("\n", "\r\n"),
    "padded.csv": CLEAN.replace(",", ", "),
    "titled.csv": "Clicks, March\nExported,today\n\n" + CLEAN.replace("\nr5,", "\n\n,,\nr5,"),
    "joined.csv": csv_of(LINES[:50]) + "\ufeff" + csv_of(LINES[50:]),
    "it's [1] *.csv": CLEAN.rstrip(),
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_every_form_gives_the_same_rows(name, read, clean):
    assert read(SAME_AS_CLEAN[name], name).equals(clean.rows)


def test_another_encoding_is_refused_until_named(read, clean):
    for content in (CLEAN.encode("utf-16"), CLEAN.encode("cp1252", "replace")):
        with pytest.raises(EvalgenError, match=r"not UTF-8.*logs\.encoding"):
            read(content)
    assert read(CLEAN.encode("utf-16"), encoding="utf-16").equals(clean.rows)


def test_whole_numbers_are_the_same_ids_as_their_digits(read):
    ids = [7, 7.0, "7.0", "007", 2**70, 1.5]
    rows = [{"list_id": 1, "position": n, "item_id": i, "click": False} for n, i in enumerate(ids)]
    found = read(jsonl_of(rows), "log.jsonl")["item_id"].to_list()
    assert found == ["7", "7", "7", "007", str(2**70), "1.5"]
    typed = {"list_id": [3.0], "position": [1.0], "item_id": [Decimal("7.00")], "click": [2]}
    assert read(pl.DataFrame(typed)).row(0)[:4] == ("3", 1, "7", True)


def test_spellings_of_one_time(read):
    spellings = [
        "2026-03-14T20:05:00Z", "2026-03-14 20:05", "2026-03-14T22:05:00+02:00",
        "2026-03-14 15:05:00 -0500", "2026-03-15T01:35:00.000+05:30", "2026-03-14 08:05:00 PM",
        "2026/03/14 20:05:00", "1773518700", "1773518700000", "1773518700.0", "1773518700000000",
        "20260314200500", "14.03.2026 20:05", "14/3/26 8:05 pm", "March 14th, 2026 at 8:05 PM",
        "Sat, 14 Mar 2026 20:05:00 GMT", "14-Mar-26 20:05", "Sat Mar 14 20:05:00 2026",
    ]  # fmt: skip
    found = read(column_of(spellings, "timestamp"))["timestamp"].to_list()
    assert found == [datetime(2026, 3, 14, 20, 5)] * len(spellings)


def test_one_date_settles_the_order_of_day_and_month(read):
    found = read(column_of(["03/04/26", "03/14/26"], "timestamp"))["timestamp"].to_list()
    assert found == [datetime(2026, 3, 4), datetime(2026, 3, 14)]


@pytest.mark.parametrize(
    "values", [["03/04/26"], ["26-03-01"], ["13/03/2026", "03/14/2026"], ["2026-03-01 08:00 CEST"]]
)
def test_a_time_is_never_guessed(values, read):
    with pytest.raises(EvalgenError, match=r"logs\.timestamp_format"):
        read(column_of(values, "timestamp"))


@pytest.mark.parametrize(
    ("values", "decimal", "numbers"),
    [
        (
            ["1,234", "8,5", "1.234", "1.234,5", "2 000,5 €"],
            None,
            [1.234, 8.5, 1234, 1234.5, 2000.5],
        ),
        (["1,234", "8.5", "$1,234.50", "1e3", "true"], None, [1234, 8.5, 1234.5, 1000, 1]),
        (["\uff18\uff0e\uff12\uff15", "Yes", "no"], None, [8.25, 1, 0]),
        (["1,234"], ",", [1.234]),
        (["1,234"], ".", [1234]),
        (["#N/A", "#DIV/0!", "#NAME?", "#WERT!", "\u2014", "--", "2"], None, [None] * 6 + [2]),
        (["", "NaN", "N/A", "inf", "\\N", "0.6"], None, [None] * 5 + [0.6]),
    ],
)
def test_numbers(values, decimal, numbers, read):
    assert read(column_of(values, "price"), decimal=decimal)["price"].to_list() == numbers


def test_day_numbers_and_bad_patterns_are_refused(read):
    with pytest.raises(EvalgenError, match="day numbers"):
        read(column_of(["46082.33", ""], "timestamp"))
    with pytest.raises(EvalgenError, match="not a strptime pattern"):
        read(CLEAN, timestamp_format="%Q")


def test_an_ambiguous_comma_is_refused(read):
    with pytest.raises(EvalgenError, match=r"price is '1,234' on line 3.*logs\.decimal"):
        read(column_of(["12", "1,234"], "price"))


def test_tags_and_vectors_in_their_usual_spellings(read):
    tags = ["a|é", '[""a"", ""\\u00e9""]', "['a', 'é']", "{a,é}"]
    found = read(column_of([*tags, "", "[]"], "x"), features={"item": {"x": "tags"}})
    assert found["x"].to_list() == [["a", "é"]] * 4 + [None, []]
    vectors = ["[0.5, -1]", "0.5 -1", "0.5|-1.0", "[ 0.5 -1. ]", "{0.5,-1}"]
    found = read(column_of([*vectors, ""], "x"), features={"context": {"x": "vector"}})
    assert found["x"].to_list() == [[0.5, -1]] * 5 + [None]
    for odd in ("[1, 2, 3]", "[1, NaN]", "[1, null]"):
        with pytest.raises(EvalgenError, match="first on line 7: x "):
            read(column_of([*vectors, odd], "x"), features={"item": {"x": "vector"}})


def test_broken_rows_keep_their_line_and_take_their_list_with_them(shop):
    lines = [f"l{n},,u,{p},i{p},0,c,1" for n in range(200) for p in (1, 2)]
    lines[0] = 'l0,,u,1,i1,0,"two\nlines",1\n'
    broken = {
        2: ("l1,,u,1.5,i1,0,c,1", 'position is not a whole number: "1.5"'),
        4: ("l2,,u,1,,0,c,1", "item_id is empty"),
        6: ("l3,,u,1,i1,maybe,c,1", "click is not 0/1"),
        8: ("l4,,u,1,i1,0,c,1,x", "wrong number of fields: 9"),
        10: ("l5,soon,u,1,i1,0,c,1", "timestamp is not a time"),
        12: ("l6,,u,1,i1,0,c,cheap", 'price is not a number: "cheap"'),
        14: ("l7,,u,2,other,0,c,1", "rows at one position differ in item_id"),
        16: ("l8,,other,1,i1,0,c,1", "rows of one list differ in user_id"),
        399: ("l199,,u", "wrong number of fields: 3"),
    }
    for index, (line, _) in broken.items():
        lines[index] = line
    shop.drop("log.csv", csv_of(lines))
    shop.ingest()
    assert (shop.totals.lists, shop.totals.quarantined_lists) == (191, 9)
    reasons = dict(shop.faults.select("line", "reason").iter_rows())
    for index, (_, reason) in broken.items():
        assert reasons[index + 4].startswith(reason)


@pytest.mark.parametrize("total", ["Total,60,420,20,99.5", "Grand total,,,20,", "Summe:,20"])
def test_rows_of_totals_and_units_are_counted_and_not_broken(total, shop):
    lines = [f"l{n},{p},7,{p - 1},1.5" for n in range(20) for p in (1, 2)]
    header = "list_id,position,item_id,click,price"
    shop.drop("log.csv", csv_of([",rank,,0/1,EUR", *lines, total], header))
    assert (shop.ingest().totals.lists, shop.totals.quarantined_lists) == (20, 0)
    with shop.open() as warehouse:
        skipped = warehouse.db.sql("SELECT reason, count FROM skipped ORDER BY 1").fetchall()
    assert skipped == [("rows of totals", 1), ("rows of units", 1)]


def test_a_row_of_a_list_is_never_taken_for_a_total(read):
    rows = csv_of(["Total,x,1,a,0", "Total,x,2,b,1"], "category,list_id,position,item_id,click")
    assert read(rows)["item_id"].to_list() == ["a", "b"]


def test_keys_that_differ_in_case_are_one_column_unless_a_line_has_both(read):
    rows = [{"list_id": 1, "position": 1, "click": 0, "itemId": "a"}]
    rows.append({"list_id": 1, "position": 2, "click": 0, "item_id": "b"})
    assert read(jsonl_of(rows), "log.jsonl")["item_id"].to_list() == ["a", "b"]
    with pytest.raises(EvalgenError, match=r"log\.jsonl.*called 'itemId' and 'itemID'"):
        read(jsonl_of([rows[0] | {"itemID": "b"}]), "log.jsonl")


def test_lines_stay_right_across_blocks(shop):
    lines = [f"l{n},,u,1,i,0,{'c' * 900},1" for n in range(6000)]
    for index in (10, 2290, 5999):
        lines[index] += ",x"
    lines[5000] = "l5000,,u,1,i,2x,c,1"
    shop.drop("log.csv", csv_of(lines))
    assert shop.ingest().faults["line"].to_list() == [12, 2292, 5002, 6001]


def test_a_ragged_row_finds_its_list_when_the_id_has_shifted(shop):
    lines = [f"i{p},{p},0,l{n}" for n in range(30) for p in (1, 2)]
    lines[0] = "red, large,1,0,l0"
    shop.drop("log.csv", csv_of(lines, "item_id,position,click,list_id"))
    assert shop.ingest().faults["list_id"].to_list() == ["l0"]
    assert shop.totals.lists == 29


def test_a_broken_json_line_takes_its_list_with_it(shop):
    lines = clean_frame().write_ndjson().splitlines()
    lines[4] = lines[4][:40]
    shop.drop("log.jsonl", "\n".join(lines) + "\n")
    assert shop.ingest().faults.select("line", "list_id").rows() == [(5, "r1")]


REFUSED = {
    "quote.csv": (CLEAN.replace("sport,9.5", 'sport,"9.5', 1), "quote on line 3 is not closed"),
    "columns.csv": (CLEAN.replace("position", "place"), "no position column.*'place'"),
    "twice.csv": (CLEAN.replace("category", "price"), "2 columns called 'price'"),
    "line.csv": (csv_of(["x" * 3_000_000]), "over 2 MB"),
    "blank.csv.gz": (gzip.compress(CLEAN.encode() + b"\n" * 9_000_000), "blank lines"),
    "list.csv": (csv_of(f"r,,u,{n},i,0,c,1" for n in range(501)), "limit of 500 items"),
    "wide.csv": (HEADER + ",x" * 2000 + "\n", "over 2,000 columns"),
    "deep.jsonl": ('{"a":' + "[[]," * 99 + "1" + "]" * 99 + "}", "nested over 64"),
    "line.jsonl": ('{"a":"' + "x" * 17_000_000 + '"}\n{}\n', "over 16 MB"),
    "array.json": ('[{"list_id": 1}]', "one object a line"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-30], "still being written"),
    "cut.parquet": (b"PAR1 and no more", "still being written"),
    "log.xlsx": (CLEAN, "Rename or convert"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_their_cause(name, read):
    content, cause = REFUSED[name]
    with pytest.raises(EvalgenError, match=cause):
        read(content, name)


def test_long_lists_tell_repeats_from_distinct_positions(read):
    positions = [*range(300), 299, 512, 576]
    found = read(csv_of(f"r,,u,{position},i,0,c,1" for position in positions))
    assert found["position"].to_list() == sorted({position + 1 for position in positions})


def test_names_and_values_stay_text(shop):
    name, value = "a\"b'; DROP TABLE logged; -- {x} @ ? $1", "[" * 99 + "'); --"
    shop.configure(f"[features.item]\n{json.dumps(name)} = 'category'\nlength = 'number'\n")
    row = {"list_id": "'", "position": 1, "item_id": "%", "click": 1, name: value, "length": 3}
    shop.drop("log.jsonl", jsonl_of([row, row | {"_line": 9}]))
    assert shop.ingest().rows.select(name, "length").rows() == [(value, 3)]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (r'"TV 55\" black"', 'TV 55" black'),
        (r'"a\",b \\ c"', r'a",b \ c'),
        ('"TV 55"" black"', 'TV 55" black'),
        ('"C:\\"', "C:\\"),
        (r'"{""a"": ""x\""y""}"', r'{"a": "x\"y"}'),
        ('TV 55" black', 'TV 55" black'),
        ('" ab "', " ab "),
        (" ab ", "ab"),
    ],
)
def test_quotes_as_spark_and_the_standard_write_them(cell, value, read):
    assert read(csv_of([f'r,,u,1,{cell},0,"c",1']))["item_id"].to_list() == [value]


def test_parquet_as_other_tools_write_it(shop):
    shop.configure('[features.item]\ntags = "tags"\n[features.context]\ndt = "category"')
    big = 10**60 + 1
    rows = clean_frame().with_columns(tags=pl.concat_list("category").cast(pl.List(pl.Categorical)))
    ids = pa.array([Decimal(big + n) for n in range(len(rows))], pa.decimal256(70))
    table = rows.drop("item_id").to_arrow().append_column("item_id", ids)
    pq.write_table(table, shop.drop("dt=monday/000000_0", ""), row_group_size=7)
    assert shop.ingest().rows.select("item_id", "tags", "dt").row(0) == (
        str(big),
        ["音楽"],
        "monday",
    )
    assert shop.totals.items == 120
