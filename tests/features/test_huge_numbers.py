import numpy as np
import polars as pl
import pytest

from evalgen.features.encoder import FeatureGroup
from evalgen.training.features import fit_features


@pytest.mark.parametrize("usual", [[5.0], [1.0, 2.0, 3.0], [-1e308, 1e308]])
@pytest.mark.parametrize("kind", ["number", "vector"])
def test_the_largest_numbers_are_fitted_and_flatten_no_others(kind, usual):
    numbers = usual * 400 + [1e308] * 3
    values = numbers if kind == "number" else [[number, 1.0] for number in numbers]
    fitted = fit_features(pl.LazyFrame({"value": values}), {"value": kind}, growth=1)
    [feature] = FeatureGroup.model_validate_json(fitted.model_dump_json()).columns
    encoded = feature.encode(values)
    assert np.isfinite(encoded).all()
    assert (np.diff(encoded[: len(usual), 0]) > 0.1).all()
