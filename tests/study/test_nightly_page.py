from datetime import date, datetime
from html.parser import HTMLParser

import pytest

from evalgen.reports.nightly import nightly_report
from evalgen.schema.evidence import Evidence

MARKUP = '"><script>alert(1)</script>{{ 7 * 7 }}$\\frac$'
GAIN = {"value": 0.05, "low": 0.01, "high": 0.09}
MEASURES = {"auc": 0.7123, "log_loss": 0.4, "seq_rmse": 1.1, "seq_corr": None}
BARE = {
    "finished": datetime(2026, 3, 1, 2, 30),
    "outcome": "held",
    "reason": "There is too little to learn from.",
    "validated": False,
    "health": {"lists": 0, "clicks": 0, "days": [], "checks": [], "clicked_only": False},
    "ab": {},
    "gate": {"verdict": "insufficient", "reason": "No tests.", "experiments": 0},
    "split": {"by": "hash", "train": {}, "tune": {}, "gate": {}, "folds": {}},
    **dict.fromkeys(["release", "live_gain", "evaluator", "assessment"]),
    **dict.fromkeys(["champion_check", "release_check"]),
}


def full_night(auc=0.7123):
    """Every text that can come from the logs is markup."""
    check = {"name": "volume", "passed": False, "detail": MARKUP}
    named = {"experiment": MARKUP, "arm": MARKUP, "lists": 900}
    point = named | {"observed": 0.03, "predicted": 0.02, "error": 0.02}
    gate = {"verdict": "passed", "reason": MARKUP, "experiments": 1, "points": [point]}
    arm = named | {"users": 9, "control_users": 9, "control_lists": 900, "call": "win"}
    arm |= {"per_list": GAIN, "per_user": GAIN, "guardrails": {MARKUP: None}}
    outcomes = {name: {"before": 2.5, "after": 1234.5, "gain": GAIN} for name in ("click", MARKUP)}
    arm |= {"outcomes": outcomes}
    choice = {"weights": {}, "gains": {"click": 0.2, MARKUP: 0.03}}
    held_out = dict.fromkeys(["observed", "predicted", "events", "high", "low"], 3)
    days = [
        {"day": day, "lists": 5, "clicks_per_list": 1, "faults": [MARKUP]}
        for day in (date.min, date(2026, 2, 28), date.max)
    ]
    found = {
        "outcome": "released",
        "reason": MARKUP,
        "release": "r2",
        "goal": {"guardrails": {MARKUP: 1, "returns": -1}},
        "trade_off": {"chosen": choice, "margins": {MARKUP: 0.02}, "curves": {MARKUP: [choice]}},
        "validated": True,
        "health": BARE["health"] | {"days": days, "checks": [check]},
        "ab": {"arms": [arm | {"ratio_mismatch": False}]},
        "gate": gate
        | {"left_out": {MARKUP: MARKUP}, "coverage": [check | {"name": "list_effects"}]},
        "live_gain": {
            "per_list": GAIN,
            "per_user": GAIN,
            "guardrails": {MARKUP: GAIN},
            "lists": 9,
            "holdout_lists": 9,
            "clear_losses": [],
        },
        "assessment": {
            "measures": MEASURES | {"auc": auc},
            "position_only": MEASURES,
            "calibration": [{"position": 0, "rows": 9, "observed": 0.2, "predicted": 0.3}],
            "checks": [check],
            "gate": gate,
            "outcomes": {MARKUP: held_out | {"tells": "yes"}},
            "unlearnt": ["returns"],
            "surfaces": {
                MARKUP: {"lists": 7, "observed": 1.5, "predicted": 1.25, "measures": MEASURES}
            },
        },
        "release_check": {"passed": True, "reason": "", "lists": 9}
        | {"outcomes": outcomes, "outcomes_over_live": outcomes}
        | {"over_logged": GAIN, "over_live": GAIN, "at_worst": GAIN, "surfaces": {MARKUP: GAIN}},
    }
    return Evidence(**BARE | found)


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(report.html[report.html.index("<body>") :])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return nightly_report(full_night(), full_night(auc=0.6543), tmp_path_factory.mktemp("plots"))


def test_the_page_is_self_contained_and_names_stay_text(full):
    page = Page(full)
    assert "script" not in page.tags and f"{MARKUP} / {MARKUP}" in page.texts
    assert len(page.addresses) == 4
    assert all(address.startswith("data:image/png;base64,") for address in page.addresses)


def test_surfaces_have_rows_and_the_history_says_what_it_vouches_for(full):
    texts = Page(full).texts
    row = texts.index("1.500")
    assert texts[row - 2 : row + 4] == [MARKUP, "7", "1.500", "1.250", "0.712", "+5.0%"]
    assert texts[texts.index("List effects") + 1] == "No"


def test_each_outcome_has_its_own_units_and_an_unlearnt_guardrail_is_unprotected(full):
    texts = Page(full).texts
    row = texts.index("guardrail")
    assert texts[row - 1 : row + 4] == [MARKUP, "guardrail", "2.5", "1,234", "+5.0%"]
    assert "Unprotected guardrail" in texts[texts.index("returns") + 1]


def test_the_last_release_stands_beside_this_run(full):
    texts = Page(full).texts
    row = len(texts) - texts[::-1].index("Held-out AUC")
    assert texts[row : row + 2] == ["0.6543", "0.7123"]


def test_a_predicted_gain_is_on_the_scale_of_the_observed_one_beside_it(full):
    texts = Page(full).texts
    row = texts.index(f"{MARKUP} / {MARKUP}")
    assert texts[row + 2 : row + 4] == ["+4.0%", "+5.0%"]


@pytest.mark.parametrize(
    ("outcome", "validated", "headline"),
    [
        ("held", True, "The release was held."),
        ("released", True, "A new ranker was released."),
        ("released", False, "A new ranker was released, without validation by A/B tests."),
        ("unchanged", True, "Nothing changed, so the live ranker stays."),
    ],
)
def test_the_verdict_comes_first_even_with_no_evidence(outcome, validated, headline, tmp_path):
    night = Evidence(**BARE | {"outcome": outcome, "validated": validated})
    texts = Page(nightly_report(night, None, tmp_path)).texts
    assert texts[:2] == [headline, BARE["reason"]]
    assert any("split by a hash" in text for text in texts)


def test_an_earlier_nights_plots_do_not_outlive_its_page(full, tmp_path):
    assert len(full.write(page := tmp_path / "nightly.html")) == 5
    assert nightly_report(Evidence(**BARE), None, tmp_path / "drawn").write(page) == [page]
    assert not list(tmp_path.rglob("*.png"))
