from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import evalgen
from evalgen.ranking.decoding import EMPTY, beam, decode, fixed, greedy
from evalgen.ranking.request import RequestError
from evalgen.ranking.rules import Rules
from evalgen.ranking.solver import solve
from evalgen.ranking.task import task_to_rank
from evalgen.ranking.traffic import EXPLORING, HELD_OUT, RANKED, Treatment
from evalgen.settings.serving import Arm
from tests.serving.helpers import bodies, ids

WAYS = {
    "sampling": (RANKED, np.inf),
    "beam": (Treatment(Arm(release="old")), np.inf),
    "late": (RANKED, 0),
    "late and shuffled": (Treatment(Arm(order="shuffled")), 0),
    "exploring": (EXPLORING, np.inf),
    "incoming": (HELD_OUT, np.inf),
    "shuffled": (Treatment(Arm(order="shuffled", min_gap={"category": 1})), np.inf),
}
ITEM = st.sampled_from("abcdefghijkl")
FEATURE = st.sampled_from(["category", "genres"])
CANDIDATE = st.fixed_dictionaries(
    {
        "item_id": ITEM,
        "category": st.sampled_from([None, "x", "x", "y", "z"]),
        "genres": st.none() | st.lists(st.sampled_from("pqrst"), max_size=2),
    }
)
RULES = st.fixed_dictionaries(
    {
        "pin": st.dictionaries(ITEM, st.integers(1, 9), max_size=3),
        "exclude": st.lists(ITEM, max_size=1),
        "max_per": st.dictionaries(FEATURE, st.integers(1, 3)),
        "min_gap": st.dictionaries(FEATURE, st.integers(0, 3)),
    }
)
REQUEST = st.fixed_dictionaries(
    {"candidates": st.lists(CANDIDATE, min_size=3, max_size=14), "k": st.integers(1, 9)}
    | {"rules": RULES}
)
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def deployment(make_project):
    arms = {"control": {}, "old": {"release": "old"}}
    return evalgen.load(make_project(tests={"loads-both": {"arms": arms}}))


def answer(deployment, way, body):
    treatment, deadline = WAYS[way]
    return ids(
        deployment.answer(deployment.parser.request(body), treatment, way, deadline).response()
    )


def eligible(body):
    firsts = {item["item_id"]: item for item in reversed(body["candidates"])}
    return {
        key: item for key, item in firsts.items() if key not in body["rules"].get("exclude", [])
    }


def spaced(placed, rules):
    """Whether {position: item} keeps the caps and gaps, worked out without the product's code."""

    def values(item, name):
        return set(item[name] or []) if name == "genres" else {item[name]} - {None}

    return all(
        count <= cap
        for name, cap in rules.get("max_per", {}).items()
        for count in Counter(v for item in placed.values() for v in values(item, name)).values()
    ) and not any(
        abs(here - there) <= gap and values(placed[here], name) & values(placed[there], name)
        for name, gap in rules.get("min_gap", {}).items()
        for here, there in combinations(placed, 2)
    )


def contradictory(body):
    rules, items = body["rules"], eligible(body)
    pinned = {place: items[key] for key, place in rules["pin"].items() if key in items}
    return (
        len(set(rules["pin"].values())) < len(rules["pin"])
        or bool(rules["pin"].keys() & set(rules["exclude"]))
        or len(pinned) > body["k"]
        or not spaced(pinned, rules)
    )


@pytest.mark.parametrize("way", WAYS)
@seeded
@given(body=REQUEST)
def test_no_list_breaks_a_rule_or_repeats_or_invents_an_item(deployment, way, body):
    if contradictory(body):
        with pytest.raises(RequestError, match=r"^rules\.pin"):
            answer(deployment, way, body)
        return
    shown, items, rules = answer(deployment, way, body), eligible(body), body["rules"]
    assert len(set(shown)) == len(shown) <= body["k"]
    assert set(shown) <= items.keys()
    assert bool(shown) == bool(items)
    assert spaced({place: items[key] for place, key in enumerate(shown)}, rules)
    pins = {key: place for key, place in rules["pin"].items() if key in items}
    gapped = any(rules["min_gap"].values()) or way == "shuffled"
    for key, place in pins.items():
        if place <= len(shown):
            assert shown[place - 1] == key
        elif len(pins) == 1 or not gapped:
            assert key in shown[-len(pins) :]
    if not (rules["max_per"] or gapped):
        assert len(shown) == min(body["k"], len(items))


@pytest.mark.parametrize("way", ["sampling", "incoming"])
@seeded
@given(
    categories=st.lists(st.sampled_from("xxxyyz"), min_size=1, max_size=6),
    kind=st.sampled_from(["max_per", "min_gap"]),
    bound=st.integers(1, 2),
)
def test_under_one_rule_a_list_is_as_long_as_any_can_be(deployment, way, categories, kind, bound):
    items = [{"item_id": str(i), "category": category} for i, category in enumerate(categories)]
    rules = {kind: {"category": bound}}
    length = len(answer(deployment, way, {"candidates": items, "rules": rules}))
    assert not any(
        spaced(dict(enumerate(longer)), rules) for longer in permutations(items, length + 1)
    )


@pytest.mark.parametrize(
    ("items", "k", "rules", "expected"),
    [
        ("ax bx cy dy", 4, {"min_gap": {"category": 1}}, "acbd"),
        ("ay bx cx", 3, {"min_gap": {"category": 1}}, "bac"),
        ("ax bx cy dx", 3, {"max_per": {"category": 2}, "pin": {"d": 3}}, "acd"),
        ("ax by cx", 3, {"min_gap": {"category": 1}, "pin": {"c": 2}}, "bc"),
        ("ax bx cx", 3, {"min_gap": {"category": 1}, "pin": {"c": 3}}, "c"),
        ("ax by cz", 2, {"pin": {"a": 1000}}, "ba"),
        ("ax by cz", 3, {"pin": {"a": 3, "b": 7}}, "cba"),
        ("ax by cz", 3, {"pin": {"a": 9, "b": 7}}, "cba"),
        ("ax by cz", 3, {"pin": {"q": 1}, "exclude": ["a"]}, "bc"),
        ("ax bx cy", 3, {"min_gap": {"category": 2}, "pin": {"a": 1, "b": 5}}, "ac"),
    ],
)
def test_rules_change_the_incoming_order_as_little_as_they_must(
    deployment, items, k, rules, expected
):
    candidates = [{"item_id": key, "category": category} for key, category in items.split()]
    body = {"candidates": candidates, "k": k, "rules": rules}
    assert "".join(answer(deployment, "incoming", body)) == expected


@seeded
@given(body=REQUEST.filter(lambda body: not contradictory(body)))
def test_a_late_list_is_the_greedy_one_that_the_masks_give(deployment, body):
    task = task_to_rank(deployment.parser.request(body), deployment.catalogue, 10)
    assume(task.rules)
    preference = np.random.default_rng(task.length).random(len(task.eligible))
    rules, [late] = solve(task.until(0).rules, preference)
    free, lengths = np.ones((1, 1, len(preference)), bool), np.array([rules.length])
    allow = replace(rules, deadline=np.inf).for_search()
    masked = decode(fixed(preference[None]), greedy, free, lengths, allow)
    assert late == masked[masked != EMPTY].tolist()


@seeded
@given(body=REQUEST.filter(lambda body: not contradictory(body)), seed=st.integers(0, 9))
def test_the_masks_allow_just_what_keeps_the_rules_however_a_beam_reorders(deployment, body, seed):
    task = task_to_rank(deployment.parser.request(body), deployment.catalogue, 10)
    assume(task.rules)
    items, pins, masks = task.items, task.rules.pins, task.rules.for_search()

    def fits(start, slot, candidate):
        placed = {n: item for n, item in enumerate([*start, *pins[slot:]]) if item != EMPTY}
        if slot in placed:
            return placed[slot] == candidate
        return spaced({n: items[i] for n, i in (placed | {slot: candidate}).items()}, body["rules"])

    def allow(order, slot):
        allowed = np.broadcast_to(masks(order, slot), free.shape[1:])
        for start, mask in zip(order[0, :, :slot].tolist(), allowed, strict=True):
            for candidate in set(range(len(items))) - set(start) if EMPTY not in start else ():
                is_for_later = candidate in pins[slot + 1 :]
                assert mask[candidate] == (fits(start, slot, candidate) and not is_for_later)
        return allowed

    free, scores = np.ones((1, 4, len(items)), bool), np.random.default_rng(seed).random(len(items))
    decode(fixed(scores[None]), beam("clicks"), free, np.array([task.length]), allow)


@pytest.mark.parametrize("treatment", [RANKED, EXPLORING, HELD_OUT])
def test_past_the_deadline_one_list_is_made_and_no_other_tried(deployment, treatment, monkeypatch):
    placed, place = [], Rules.place
    monkeypatch.setattr(Rules, "place", lambda *given: placed.append(given[2]) or place(*given))
    candidates = [{"item_id": key, "category": c} for key, c in zip("abcde", "xxyyy", strict=True)]
    body = {"candidates": candidates, "rules": {"min_gap": {"category": 1}}}
    late = deployment.answer(deployment.parser.request(body), treatment, "id", deadline=0)
    assert (late.late, "".join(late.ranking.item_ids), placed) == (True, "acbd", [0, 2, 1, 3])


@pytest.mark.parametrize("way", ["sampling", "exploring"])
@pytest.mark.parametrize("rare", [0, 150, 298])
def test_a_shortlist_keeps_what_the_rules_need(deployment, way, rare):
    """Only two items can stand between the others, and a third is pinned."""
    candidates = [{"item_id": f"i{n}", "category": "x", "score": 0.9} for n in range(300)]
    for number, category in ((rare, "y"), (rare + 1, "z")):
        candidates[number] |= {"category": category, "score": 0.0}
    candidates[77]["score"] = 0.0
    rules = {"min_gap": {"category": 1}, "pin": {"i77": 3}}
    shown = answer(deployment, way, {"candidates": candidates, "k": 5, "rules": rules})
    assert (len(shown), shown[2], set(shown[1::2])) == (5, "i77", {f"i{rare}", f"i{rare + 1}"})


def test_a_shortlist_keeps_any_pinned_item(deployment):
    candidates = [{"item_id": f"i{n}", "score": n / 300} for n in range(300)]
    for pinned in ("i0", "i100", "i200", "i299"):
        body = {"candidates": candidates, "k": 3, "rules": {"pin": {pinned: 2}}}
        assert answer(deployment, "sampling", body)[1] == pinned


def test_the_generators_list_adapts_around_a_pin(deployment, monkeypatch):
    """Were the pin merely spliced in afterwards, the others would keep their order."""
    manifest = deployment.live.manifest
    search = manifest.search.model_copy(update={"caps": []})  # A plain sort does keep its order.
    monkeypatch.setattr(deployment.live, "manifest", manifest.model_copy(update={"search": search}))
    adapted = 0
    for body in bodies(20):
        free = ids(deployment.rank(body))
        spare = next(c["item_id"] for c in body["candidates"] if c["item_id"] not in free)
        pinned = ids(deployment.rank(body | {"rules": {"pin": {spare: 1}}}))
        adapted += pinned != [spare, *free[:-1]]
    assert adapted > 10


def test_rules_go_by_the_catalogue_where_a_caller_leaves_a_feature_out(deployment):
    [body] = bodies(1)
    category = {item["item_id"]: item["category"] for item in body["candidates"]}
    bare = {"candidates": [{"item_id": key} for key in category], "k": 20}
    shown = ids(deployment.rank(bare | {"rules": {"max_per": {"category": 1}}}))
    assert sorted(map(category.get, shown)) == sorted(set(category.values()))


@pytest.mark.parametrize(
    ("defaults", "expected"),
    [
        ({"pin": {"c": 1}}, "cab"),
        ({"exclude": ["a"]}, "bc"),
        ({"max_per": {"category": 1}}, "ac"),
        ({"min_gap": {"category": 1}}, "acb"),
    ],
)
def test_each_default_rule_holds_by_itself(make_project, defaults, expected):
    candidates = [{"item_id": i, "category": c} for i, c in zip("abc", "xxy", strict=True)]
    response = evalgen.load(make_project(None, rules=defaults)).rank({"candidates": candidates})
    assert "".join(ids(response)) == expected


def test_a_request_overrides_default_rules_but_not_a_default_exclusion(make_project):
    defaults = {"pin": {"d": 1}, "exclude": ["a"], "max_per": {"category": 1}}
    deployment = evalgen.load(make_project(None, rules=defaults))
    candidates = [{"item_id": i, "category": c} for i, c in zip("abcd", "xxxy", strict=True)]

    def shown(**rules):
        return "".join(ids(deployment.rank({"candidates": candidates, "rules": rules})))

    assert shown() == "db"
    assert shown(max_per={"category": 9}) == "dbc"
    assert shown(pin={"c": 1}) == "cd"
    assert shown(exclude=["d"]) == "b"
    with pytest.raises(RequestError, match=r"'a' is also in rules\.exclude"):
        shown(pin={"a": 2})
