import polars as pl
import pytest

from evalgen.logs.properties import PLAUSIBLE, PROVEN, is_property


@pytest.mark.parametrize(
    ("items", "values", "proven", "plausible"),
    [
        ("aabb", [1, 1, 2, 2], True, True),
        ("abab", [None, 2, None, 2], True, True),
        ("aaaaaaaaaa", [1] * 5 + [2] * 5, False, True),
        ("aaaaaaaaaa", [1, 2] * 5, False, False),
        ("aabb", [1, None, 2, 2], False, False),
        ("aabc", [1, 1, 2, 3], False, True),
        ("", [], False, True),
    ],
    ids=["fixed", "always missing", "repriced", "a score", "comes and goes", "few repeats", "none"],
)
def test_each_standard(items, values, proven, plausible):
    rows = pl.DataFrame({"item_id": [*items], "x": values}, {"item_id": str, "x": int})
    found = [is_property(rows, "x", "item_id", standard) for standard in (PROVEN, PLAUSIBLE)]
    assert found == [proven, plausible]


def test_changes_are_counted_in_the_order_of_time():
    rows = pl.DataFrame({"item_id": "a", "x": [1, 2] * 5, "timestamp": [0, 9] * 5})
    assert is_property(rows, "x", "item_id", PLAUSIBLE)
