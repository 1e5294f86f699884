"""Each of the season's checks can fail."""

from datetime import timedelta

import pytest

from harness.season import checks
from harness.season.incidents import START, Bot, FeedbackOutage, KilledNight, PriceChange
from harness.season.site import Message, Result
from harness.season.traffic import Visit

KILLED = "The run was killed."


def visit(name, **fields):
    return Visit(START, None, {}, response={"list_id": name} if name else {}, **fields)


@pytest.mark.parametrize(
    ("heard", "passed"),
    [
        ([(24, "webhook", KILLED), (0, "status", KILLED)], True),
        ([(1, "status --check", KILLED)], True),
        ([(0, "status", KILLED)], False),
        ([(0, "webhook", KILLED)], False),
        ([(40, "status --check", KILLED)], False),
        ([(1, "status --check", "Something else.")], False),
        ([(-1, "status --check", KILLED), (1, "status --check", KILLED)], False),
    ],
    ids=["both", "check", "no alarm", "not in status", "late", "another", "an earlier one"],
)
def test_an_incident_must_raise_its_own_alarm_in_time(heard, passed):
    incident = KilledNight(day=2)
    messages = [Message(incident.start + timedelta(hours=hours), *rest) for hours, *rest in heard]
    assert all(verdict.passed for verdict in checks.reported(incident, messages)) == passed


@pytest.mark.parametrize(
    ("kind", "nights", "passed"),
    [
        (FeedbackOutage, [{"sound"}, {"sound"}], True),
        (FeedbackOutage, [{"sound", "a"}, {"sound"}], False),
        (PriceChange, [{"sound"}, {"a", "b"}], True),
        (PriceChange, [{"sound", "a", "b"}], False),
        (Bot, [{"a", *map(str, range(100))}], True),
        (Bot, [{"a", "b", *map(str, range(100))}], False),
    ],
)
def test_no_night_may_train_on_untrue_lists(kind, nights, passed):
    incident = kind(day=1)
    incident.visits = [visit(name, bot_clicks=[True]) for name in "ab"]
    assert checks.not_trained_on(incident, nights).passed == passed


@pytest.mark.parametrize(
    ("stored", "passed"),
    [
        ({"a": 2, "b": 0}, True),
        ({"a": 2}, False),
        ({"a": 1, "b": 0}, False),
        ({"a": 3, "b": 0}, False),
    ],
)
def test_what_was_acknowledged_must_be_stored_once(stored, passed):
    visits = [visit("a", acknowledged_clicks=2), visit("b"), visit(None)]
    assert checks.nothing_lost(visits, stored).passed == passed


@pytest.mark.parametrize(("clicks", "passed"), [(0.981, True), (0.979, False)])
def test_a_day_may_lose_two_percent_and_a_bot_makes_up_for_nothing(clicks, passed):
    person = visit("a", true_clicks=clicks, incoming_clicks=1)
    bot = visit("b", true_clicks=9, incoming_clicks=1, bot_clicks=[True])
    assert checks.no_worse([person, bot]).passed == passed


def test_a_season_must_end_with_a_product_that_learns_and_releases():
    visits, sound = [*map(visit, "abc")], Result(0, ["Live"])
    assert checks.still_learning(visits, {*"abc"}).passed
    assert not checks.still_learning(visits, {*"ab"}).passed
    assert checks.recovered(sound, paused=False).passed
    assert not checks.recovered(sound, paused=True).passed
    assert not checks.recovered(Result(1, ["Stale"]), paused=False).passed
