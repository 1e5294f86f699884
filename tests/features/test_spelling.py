"""One value, written in any way to a file, a request or a frame, is one id and one encoding."""

import csv
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from evalgen.features.kinds import KINDS, Category
from evalgen.logs import sql
from evalgen.logs.files import read_rows
from evalgen.logs.parsing.table import RawColumn
from evalgen.ranking.feedback import FeedbackParser
from evalgen.ranking.release import Catalogue
from evalgen.ranking.request import Fields, Parser, RequestError
from evalgen.schema.spelling import spelled, spelled_category
from evalgen.settings import Settings
from evalgen.settings.serving import DefaultRules, Limits
from evalgen.training.features import fit_features
from evalgen.training.frames import rows_of

ROWS = 40
CHANCE = np.random.default_rng(0)
WHOLE = CHANCE.integers(-(10**6), 10**6, ROWS).tolist()
LARGE = [2**63 + int(n) for n in CHANCE.integers(10**6, size=ROWS)]
FLAGS = (CHANCE.random(ROWS) < 0.5).tolist()
FRACTIONS = [
    Decimal(10 * int(n) + 5).scaleb(-int(n % 11) - 1) for n in CHANCE.integers(999, size=ROWS)
]
CENTS = Decimal("0.00")
LOOKALIKES = ["007", "12e3", "NA", "null", "0x1A", "7.", "07.0", "é"] * (ROWS // 8)

WRITINGS = {
    "whole": (WHOLE, [int, float, str, "{}.0".format, np.int64, np.float32, CENTS.__add__]),
    "large": (LARGE, [int, str, "{}.0".format, np.uint64, Decimal]),
    "flag": (FLAGS, [bool, str, np.bool_, lambda flag: str(flag).upper()]),
    "fraction": (FRACTIONS, [float, Decimal, np.float32, "{:.12f}".format, "{:e}".format]),
    "lookalike": (LOOKALIKES, [str]),
}  # fmt: skip
"""By sort of value: some values, and the ways in which programs write them."""
COLUMNS = {
    f"{kind}_{sort}_{n}": (kind, sort, [wrap(write(value)) for value in values])
    for kind, wrap, sorts in (
        ("category", lambda value: value, WRITINGS),
        ("tags", lambda value: [value], WRITINGS),
        ("number", lambda value: value, ["whole"]),
        ("vector", lambda value: [value, value], ["whole"]),
    )
    for sort, (values, ways) in WRITINGS.items()
    for n, write in enumerate(ways)
    if sort in sorts and (kind in ("category", "tags") or not isinstance(write(0), str))
}
SETTINGS = Settings(features={"item": {name: kind for name, (kind, *_) in COLUMNS.items()}})
PARSER = Parser(Fields.of(SETTINGS.features), Limits())
LOG = {
    "list_id": [[7, 7.0, "7.0"][n % 3] for n in range(ROWS)],
    "position": [*range(1, ROWS + 1)],
    "item_id": [[n, float(n), f"{n}.00"][n % 3] for n in range(ROWS)],
    "click": [0] * ROWS,
    "user_id": [[True, "True", "TRUE"][n % 3] for n in range(ROWS)],
}
TYPED = {name: values for name, (*_, values) in COLUMNS.items()}


def as_json(value):
    """NumPy's and decimal numbers as a JSON writer has them."""
    return json.dumps(value, default=lambda one: json.loads(str(one).lower()))


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def arrow_of(values):
    """Arrow would take Python's own large integers for signed ones."""
    if not (type(np.ravel(np.array(values, object))[0]) is int and np.max(values) >= 2**63):
        return pa.array(values)
    return pa.array(values, pa.list_(pa.uint64()) if isinstance(values[0], list) else pa.uint64())


def through(route, folder):
    """The feature values of each row, as they reach the encoder."""
    file, typed = folder / f"log.{route}", pa.table({n: arrow_of(v) for n, v in TYPED.items()})
    candidates = records({"item_id": LOG["item_id"]} | TYPED)
    match route:
        case "request" | "python":
            body = {"candidates": candidates}
            return PARSER.request(body if route == "python" else as_json(body).encode())[
                "candidates"
            ]
        case "frame":
            frame = pd.DataFrame(LOG).join(typed.to_pandas())
            return rows_of(frame, SETTINGS).to_dicts()
        case "parquet":
            own = {name: [*map(str, values)] for name, values in LOG.items()}
            pq.write_table(pa.table(own | dict(zip(TYPED, typed.columns, strict=True))), file)
        case "jsonl":
            file.write_text("\n".join(map(as_json, records(LOG | TYPED))))
        case "csv":
            with file.open("w", encoding="utf-8", newline="") as text:
                cells = (
                    ["|".join(map(str, v)) if isinstance(v, list) else v for v in row.values()]
                    for row in records(LOG | TYPED)
                )
                csv.writer(text).writerows([[*LOG, *TYPED], *cells])
    return read_rows(file, SETTINGS).to_dicts()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """By kind and sort: a feature fitted to the values in their first writing, and its encoding."""
    rows = pl.DataFrame(through("python", tmp_path_factory.mktemp("log")))
    firsts = {name: kind for name, (kind, *_) in COLUMNS.items() if name.endswith("_0")}
    fitted = fit_features(pl.concat([rows] * 20).lazy(), firsts, growth=1).columns
    return {COLUMNS[f.name][:2]: (f, f.encode(rows[f.name].to_list())) for f in fitted}


@pytest.mark.parametrize("route", ["csv", "jsonl", "parquet", "frame", "request", "python"])
def test_every_writing_encodes_the_same_by_every_route(route, reference, tmp_path):
    rows = through(route, tmp_path)
    assert {kind for kind, _ in reference} == set(KINDS)
    assert [row["item_id"] for row in rows] == [*map(str, range(ROWS))]
    assert {(row.get("list_id", "7"), row.get("user_id", "true")) for row in rows} == {
        ("7", "true")
    }
    assert [row["category_lookalike_0"] for row in rows] == LOOKALIKES
    assert [row["category_large_4"] for row in rows] == [*map(str, LARGE)]
    for name, (kind, sort, _) in COLUMNS.items():
        feature, expected = reference[kind, sort]
        assert_array_equal(feature.encode([row[name] for row in rows]), expected, name)


def test_sql_and_python_spell_any_text_alike_and_once_for_all():
    chance = np.random.default_rng(1)
    pieces = [*"000117..-+eE \n\u0667", ".0", ".0000", "e-", "e+", "True", "FALSE", r"\N"]
    texts = ["".join(chance.choice(pieces, size)) for size in chance.integers(7, size=20_000)]
    texts += map(str, chance.normal(size=2000) * 10.0 ** chance.integers(-40, 40, 2000))
    raw = RawColumn("text")
    with sql.connect() as db:
        query = f"SELECT text, {raw.spelled}, {raw.category} FROM unnest(?::VARCHAR[]) texts(text)"
        found = db.execute(query, [texts]).fetchall()
    for text, as_id, as_category in found:
        assert (as_id, as_category) == (spelled(text), spelled_category(text))
        assert (as_id, as_category) == (spelled(as_id or ""), spelled_category(as_category or ""))


def test_ids_that_end_in_zeros_stay_apart():
    assert [*map(spelled, ["1.1", "1.10", "1e-7", "10"])] == ["1.1", "1.10", "1e-7", "10"]


def test_every_id_of_a_request_and_of_the_default_rules_is_spelt_alike():
    rules = {"pin": {"7.0": 1}, "exclude": [8.0, "9.0", "True"]}
    request = PARSER.request({"candidates": [], "user_id": "5.0", "rules": rules})
    assert request["user_id"] == "5"
    assert request["rules"] == {"pin": {"7": 1}, "exclude": ["8", "9", "true"]}
    events = FeedbackParser([], Limits()).events(b'{"list_id": 3.0, "item_id": "7.0"}')
    assert events == [{"list_id": "3", "item_id": "7"}]
    assert PARSER.request({"candidates": [], "user_id": r"\N"})["user_id"] is None
    defaults = DefaultRules(pin={"7.0": 1}, exclude={"8.0"})
    assert (defaults.pin, defaults.exclude) == ({"7": 1}, {"8"})


@pytest.mark.parametrize("item_id", [r"\N", "", 2.0**63, float("nan"), Decimal("NaN")])
def test_an_item_id_that_is_missing_or_may_be_rounded_is_refused(item_id):
    with pytest.raises(RequestError, match=r"^candidates\.0\.item_id: should be text"):
        PARSER.request({"candidates": [{"item_id": item_id}]})


def test_a_catalogue_of_format_1_fills_in_for_ids_in_their_new_spelling():
    columns = {"brand": ["2.0"], "tags": [["False", r"\N"]], "look": [[0.5]]}
    filled = Catalogue(item_ids=["119.0"], columns=columns).complete({"item_id": "119"})
    assert filled == {"item_id": "119", "brand": "2", "tags": ["false"], "look": [0.5]}


def test_the_gate_names_tests_and_arms_as_the_logs_do():
    gate = Settings(gate={"control": "False", "planned_splits": {"2.0": {"True": 1}}}).gate
    assert (gate.control, gate.planned_splits) == ("false", {"2": {"true": 1}})


def test_a_vocabulary_of_format_1_knows_its_values_in_their_new_spelling():
    old = Category(name="brand", vocabulary=["2.0", "False", "3.0", "3", r"\N"], distinct=5)
    assert old.codes(["2", "2.0", "false", "3", None]) == [1, 1, 2, 4, 0]
    assert old.codes(["rare"]) == Category(name="b", vocabulary=[*"abcde"], distinct=5).codes(
        ["rare"]
    )
