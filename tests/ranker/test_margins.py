"""Which lists may displace the incoming order, on what evidence."""

import numpy as np
import pytest

from evalgen.models.data_info import DOUBLINGS, PlacePrior
from evalgen.training.search import FOR_POLICIES, FOR_VALUES, SORT, Lead, with_margins

NO_MOVES = PlacePrior(doubt=[1] * DOUBLINGS)
EXPLORED = PlacePrior(doubt=[0.1] * DOUBLINGS, unmoved=0.9)
MOSTLY_MOVED = EXPLORED.model_copy(update={"unmoved": 0.2})
SCORED = NO_MOVES.model_copy(update={"beyond_score": 0})


def lead(usual, at_worst=None):
    return Lead(np.array([1 + usual]), np.ones(1), np.array([at_worst or usual]))


def winner(prior, best, sort, search=FOR_POLICIES):
    """Of a request in which the lists have their usual leads."""
    search = search.model_copy(update={"lists": 1, "margin": 0.005})
    search = with_margins(search, prior, best, sort)
    assert search.caps in ([], [SORT])
    pool = {"best": best.worth} | ({"sort": sort.worth} if search.caps else {})
    pool["incoming"] = best.incoming
    return [*pool][np.argmax(np.concatenate([*pool.values()]) * (1 + search.margins))]


@pytest.mark.parametrize(
    ("prior", "best", "sort", "expected"),
    [
        (NO_MOVES, 0.1, 0, "best"),
        (NO_MOVES, 0.03, 0.02, "incoming"),
        (SCORED, 0.02, 0.001, "best"),
        (EXPLORED, 0.1, 0.02, "best"),
        (EXPLORED, 0.02, 0.001, "incoming"),
        (EXPLORED, 0.03, 0.02, "sort"),
        (MOSTLY_MOVED, 0.02, 0.001, "best"),
    ],
)
def test_a_small_lead_needs_evidence_of_its_own_kind(prior, best, sort, expected):
    assert winner(prior, lead(best), lead(sort)) == expected


def test_no_list_wins_that_loses_under_the_least_kind_reading():
    assert winner(EXPLORED, lead(0.03), lead(0.02, at_worst=-0.01)) == "incoming"
    assert winner(EXPLORED, lead(0.1, at_worst=-0.01), lead(0.001)) == "incoming"


def test_a_papers_generator_gets_no_plain_sort():
    assert winner(EXPLORED, lead(0.03), lead(0.02), FOR_VALUES) == "incoming"
