"""The contract that every kind of feature keeps, from a file and from a request to arrays."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from evalgen.datasets.rows import encode_lists
from evalgen.datasets.shards import rows_schema
from evalgen.features.arrays import CODE_LIMIT
from evalgen.features.base import Coded
from evalgen.features.encoder import Encoder
from evalgen.features.kinds import KINDS
from evalgen.logs.files import read_rows
from evalgen.ranking.request import Fields, Parser, RequestError
from evalgen.settings import Settings
from evalgen.settings.serving import Limits
from evalgen.training.features import fit_features

VALUES = {
    str: ["red", "Dark blue", "007", "é"],
    float: [0.5, -3.0, 1e6, 7.0],
    list[str]: [["a", "b"], ["b"], ["c", "a", "007"], ["é"]],
    list[float]: [[0.5, 1.0], [-3.0, 0.0], [2.0, 2.5], [1e-3, 7.0]],
}
"""By `dtype`, so that a new kind is tested with no change here."""
RESPELT = {str: [7, 7.0, 2.5, True], float: [7], list[str]: [[7, 7.0, True]], list[float]: [[7, 1]]}
"""What JSON may hold for a value that is not of the `dtype` itself."""

pytestmark = pytest.mark.parametrize("kind", KINDS)


def settings_of(kind):
    return Settings(features={"item": {"value": kind}})


def logged(kind, values, folder, suffix="jsonl"):
    """One list with an item for each value, written to a file and read as a log."""
    file = folder / f"log.{suffix}"
    rows = [
        {"list_id": "x", "position": n + 1, "item_id": f"i{n}", "click": n % 2, "value": value}
        for n, value in enumerate(values)
    ]
    if suffix == "jsonl":
        file.write_text("\n".join(map(json.dumps, rows)))
    elif suffix == "parquet":
        pl.DataFrame(rows).write_parquet(file)
    else:
        texts = [json.dumps(value) if isinstance(value, list) else value for value in values]
        pl.DataFrame(rows).with_columns(value=pl.Series(texts)).write_csv(file)
    return read_rows(file, settings_of(kind))


def fitted(kind, rows):
    return Encoder(
        context=fit_features(rows.lazy(), {"user_id": "category"}, growth=1),
        item=fit_features(rows.lazy(), {"item_id": "category", "value": kind}, growth=1),
    )


def requested(encoder, values):
    """The codes and numbers of a request with a candidate for each value."""
    body = {"candidates": [{"item_id": f"i{n}", "value": value} for n, value in enumerate(values)]}
    parser = Parser(Fields.of(encoder.features, encoder), Limits())
    candidates = parser.request(json.dumps(body).encode())["candidates"]
    assert parser.request(body)["candidates"] == candidates
    return encoder.item.encode(lambda f: f.encode([each.get(f.name) for each in candidates]))


def assert_encoded_alike(encoder, rows, values):
    inputs, (codes, numbers) = encode_lists(rows, encoder).inputs, requested(encoder, values)
    assert_array_equal(inputs.item_codes, codes)
    assert_array_equal(inputs.item_numbers, numbers)


@pytest.fixture
def values(kind):
    return VALUES[KINDS[kind].dtype]


@pytest.fixture
def encoder(kind, values, tmp_path):
    """It has seen the last value too seldom to learn it."""
    return fitted(kind, logged(kind, values[:-1] * 30 + values[-1:], tmp_path))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_value_in_a_file_and_in_a_request_encodes_the_same(
    kind, values, encoder, suffix, tmp_path
):
    values = [*values, None]
    assert_encoded_alike(encoder, logged(kind, values, tmp_path, suffix), values)


def test_another_spelling_encodes_the_same_in_both(kind, encoder, tmp_path):
    values = RESPELT[KINDS[kind].dtype]
    assert_encoded_alike(encoder, logged(kind, values, tmp_path), values)


def test_values_are_told_from_each_other_and_from_a_missing_one(kind, values, encoder):
    feature = encoder.item.columns[1]
    encoded = feature.encode([*values, None])
    assert encoded.shape == (len(values) + 1, feature.width)
    assert len(np.unique(encoded, axis=0)) == len(encoded)
    if isinstance(feature, Coded):
        assert encoded.dtype == np.int32 and 0 <= encoded.min() <= encoded.max() < CODE_LIMIT
    else:
        assert encoded.dtype == np.float32 and np.isfinite(encoded).all()


def test_a_column_that_is_empty_or_absent_is_fitted_as_missing(kind, values, tmp_path):
    empty = logged(kind, [None] * 3, tmp_path)
    encoder = fitted(kind, empty)
    assert fitted(kind, empty.drop("value")) == encoder
    assert_encoded_alike(encoder, empty, [None] * 3)
    assert_encoded_alike(encoder, empty.drop("value"), [None] * 3)
    assert np.isfinite(encoder.item.columns[1].encode(values)).all()


def test_a_fitted_feature_survives_json(kind, values, encoder):
    loaded = Encoder.model_validate_json(encoder.model_dump_json())
    assert (loaded, type(loaded.item.columns[1])) == (encoder, KINDS[kind])
    assert_array_equal(*(each.item.columns[1].encode(values) for each in (loaded, encoder)))


def test_a_log_is_read_to_the_type_that_shards_have(kind, values, tmp_path):
    rows = logged(kind, [*values, None], tmp_path).with_columns(_fold=pl.lit(0, pl.Int8))
    shard = rows_schema(settings_of(kind).features).validate(rows)
    assert shard["value"].dtype == pl.DataType.from_python(KINDS[kind].dtype)


def test_a_request_may_hold_the_example_but_not_a_record(kind, encoder):
    codes, numbers = requested(encoder, [KINDS[kind].example])
    assert len(codes) == len(numbers) == 1
    with pytest.raises(RequestError, match=r"^candidates\.0\.value: "):
        requested(encoder, [{"a": 1}])
