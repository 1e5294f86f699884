"""The study's own measures, on lists small enough to work out by hand."""

import numpy as np
import polars as pl
import pytest

from evalgen.features.encoder import FeatureGroup
from evalgen.features.kinds import Category
from evalgen.schema.columns import Features
from evalgen.study.orderings import Ordering
from evalgen.study.positions import between_positions
from evalgen.study.results import Pattern, Patterns
from evalgen.study.variety import best_patterns, variety_of


def rows_of(lists):
    """From pairs of layouts and clicks, such as ("aab", "010")."""
    return pl.DataFrame(
        {"list_id": str(number), "layout": layout, "click": click == "1"}
        for number, shown in enumerate(lists)
        for layout, click in zip(*shown, strict=True)
    )


def test_patterns_are_ranked_by_clicks_within_lists(tmp_path):
    common, rare = [("abab", "1010"), ("aaa", "000"), ("bbb", "000")] * 20, [("abb", "111")]
    rows_of(common + rare).write_parquet(shard := tmp_path / "lists.parquet")
    found = best_patterns([shard], Features(item={"layout": "category"}), None)
    assert found.best == [
        Pattern(run=tuple("aba"), shown=20, clicks=2),
        Pattern(run=tuple("bab"), shown=20, clicks=1),
    ]


def test_shares_and_coverage_count_only_real_slots():
    item = FeatureGroup(columns=[Category(name=n, vocabulary=["a", "b"], distinct=2) for n in "il"])
    layouts = np.array([[1, 2, 1, 2], [1, 1, 1, 0]])
    best = [Pattern(run=tuple(run), shown=20, clicks=1) for run in ("aba", "bbb", "aaa")]
    codes = np.stack([layouts.clip(max=1), layouts], axis=-1)
    found = variety_of(codes, item, Patterns(feature="l", best=best))
    assert found.pattern_shares == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    assert found.coverage == {"l": 1.5}


def test_clicks_are_correlated_over_lists_of_the_commonest_length():
    found = between_positions(rows_of([("aaaa", "1010"), ("aaaa", "0100"), ("a", "1")]), None)
    assert found.correlation[0] == [pytest.approx(1), pytest.approx(-1), pytest.approx(1), None]


def test_an_ordering_holds_only_when_its_figure_is_clearly_the_higher():
    verdicts = [Ordering("", "", higher, 0.5).verdict for higher in (0.6, 0.5005, 0.4, None)]
    assert verdicts == ["yes", "level", "no", "untested"]
