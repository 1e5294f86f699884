import numpy as np
import polars as pl

from evalgen.datasets.catalogue import build_catalogue
from evalgen.ranking.decoding import EMPTY, Steps, beam, decode, fixed, greedy
from evalgen.ranking.search import Cap, Prepared, Search, best_lists, plain_lists
from evalgen.schema.columns import Features

RELEVANCE = np.array([[5.0, 4, 3, 2, 1]])
PLACES = np.array([[2, 0, 4, 1, 3]])


def request(categories, worth=lambda order: 1.0, length=3):
    codes = np.stack([np.arange(1, 6), categories], axis=-1)[None]

    def evaluate(pool):
        return np.array([[[[worth(order.tolist()) / length]] * length for order in pool[0]]])

    free = np.ones((1, 5), bool)
    return Prepared(
        free,
        np.array([length]),
        codes,
        PLACES,
        RELEVANCE,
        fixed(-RELEVANCE),
        evaluate,
        {"click": 1},
    )


def test_a_cap_passes_over_a_value_that_has_had_its_share():
    lists = plain_lists(request([7, 7, 7, 8, 8]), [Cap(0, 1), Cap(1, 2 / 3), Cap(1, 1 / 3)])
    assert lists[0].tolist() == [[0, 1, 2], [0, 1, 3], [0, 3, 1]]


def test_missing_values_are_not_capped():
    assert plain_lists(request([0, 0, 0, 8, 8]), [Cap(1, 1 / 3)])[0].tolist() == [[0, 1, 2]]


def test_plain_lists_keep_the_rules_of_the_request():
    lists = plain_lists(request([7] * 5), [Cap(0, 1)], lambda order, slot: np.arange(5) != 1)
    assert lists[0].tolist() == [[0, 2, 3]]


def test_the_generator_must_beat_a_plain_list_by_the_margin():
    search = Search(
        meaning="logits", method="greedy", lists=1, temperature=0, caps=[Cap(0, 1)], margin=0.02
    )

    def chosen(lead):
        prepared = request([7] * 5, lambda order: lead if order == [4, 3, 2] else 1)
        return best_lists(prepared, search, None)[0][0].tolist()

    assert chosen(1.01) == [0, 1, 2]
    assert chosen(1.03) == [4, 3, 2]


def test_a_beam_finds_the_list_that_greedy_misses():
    after = np.array([[0, 0.1, 0.1], [0.1, 0, 0.9], [0.1, 0.1, 0]])
    steps = Steps(
        np.array([[[0.5, 0.4, 0.1]]]),
        np.zeros((1, 1, 1)),
        lambda state, taken, slot: (after[taken], state),
    )
    assert decode(steps, greedy, np.ones((1, 1, 3), bool), np.array([2])).tolist() == [[[0, 1]]]
    assert [1, 2] in decode(steps, beam("clicks"), np.ones((1, 2, 3), bool), np.array([2]))[
        0
    ].tolist()


def test_a_list_ends_when_the_candidates_do():
    free = np.array([[[False, True, False, True, False]]])
    assert decode(fixed(RELEVANCE), greedy, free, np.array([3])).tolist() == [[[1, 3, EMPTY]]]


def test_the_catalogue_keeps_the_last_price_and_no_score(tmp_path):
    times = np.random.default_rng(0).permutation(20)
    rows = pl.DataFrame({"timestamp": times.astype("datetime64[ms]"), "score": times / 20})
    rows = rows.with_columns(item_id=pl.lit("a"), price=pl.Series(np.where(times < 15, 9.0, 7.0)))
    rows.write_parquet(tmp_path / "shard.parquet")
    features = Features(item={"price": "number", "score": "number"})
    catalogue = build_catalogue([tmp_path / "shard.parquet"], features)
    assert catalogue.complete({"item_id": "a"}) == {"item_id": "a", "price": 7}
    assert catalogue.complete({"item_id": "a", "price": None})["price"] is None
