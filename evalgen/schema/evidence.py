"""What a run found, as plain records. Status, reports and MLflow are all drawn from these.

Gains are relative: 0.05 is 5% more than the baseline.
"""

from datetime import date, datetime
from typing import Literal, Self

from evalgen.schema.columns import Strict
from evalgen.schema.measures import amount, label
from evalgen.schema.outcomes import Goal, TradeOff

Verdict = Literal["passed", "failed", "insufficient"]
RunOutcome = Literal["released", "unchanged", "held"]


class Check(Strict):
    name: str
    passed: bool
    detail: str


class Day(Strict):
    """One UTC day of logs. A day with faults is kept out of training, or has no lists."""

    day: date
    lists: int
    clicks_per_list: float
    faults: list[str]


class Period(Strict):
    """A stretch of time in which one source's lists are kept out of training."""

    served: bool
    """Whether they are those that only the service logged, or those of the team's own logs."""
    start: datetime
    end: datetime


class UserCap(Strict):
    lists: int
    """The most lists of one user that are trained on."""
    shared_ids: list[str]
    """Ids that stand for many people, and are not capped."""


class Health(Strict):
    lists: int
    clicks: int
    days: list[Day]
    checks: list[Check]
    clicked_only: bool
    """Whether the export seems to hold only lists with a click."""
    broken_periods: list[Period] = []
    user_cap: UserCap | None = None
    unused: dict[str, int] = {}
    """By reason, how many lists are neither trained on nor held out."""
    unfit: str | None = None
    """Why none of the logs may be trained on."""

    @property
    def broken_days(self) -> list[date]:
        return [day.day for day in self.days if day.faults and day.lists]

    @property
    def why_unused(self) -> str:
        """A sentence, or nothing if all lists are used."""
        reasons = "; ".join(f"{lists:,} {why}" for why, lists in self.unused.items())
        return reasons and f"Lists that are not used: {reasons}."


class SplitSize(Strict):
    """The size of one role's dataset."""

    lists: int = 0
    rows: int = 0
    clicks: int = 0
    first: datetime | None = None
    last: datetime | None = None


class Split(Strict):
    by: Literal["time", "hash", "time and hash"]
    """Lists without a timestamp are split by a hash of their user, else session, else list."""
    train: SplitSize
    tune: SplitSize
    gate: SplitSize
    folds: dict[str, int]
    """For each A/B test in training, the member that leaves it out, or -1 if none does."""


class Gain(Strict):
    """A relative gain with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def error(self) -> float:
        return (self.high - self.low) / (2 * 1.96)

    def __str__(self) -> str:
        return f"{self.value:+.1%} ({self.low:+.1%} to {self.high:+.1%})"


class Change(Strict):
    """One measure per list, in its own units."""

    before: float
    after: float
    gain: Gain | None
    """None where there was nothing before, so that no relative gain exists."""

    def __str__(self) -> str:
        return f"{self.gain or 'no gain'}, from {amount(self.before)} to {amount(self.after)}"


Changes = dict[str, Change]
"""By measure: see `schema.measures`."""


def in_words(changes: Changes) -> list[str]:
    return [f"{label(name)} per list: {change}" for name, change in changes.items()]


class ArmResult(Strict):
    """One arm against its test's control."""

    experiment: str
    arm: str
    users: int
    lists: int
    control_users: int
    control_lists: int
    per_list: Gain
    """In clicks, as is `per_user`."""
    per_user: Gain
    outcomes: Changes = {}
    guardrails: dict[str, Gain | None]
    """Per user. None where the control's total is zero, so that no relative gain exists."""
    call: Literal["win", "loss", "mixed", "unclear"]
    """On the objective. `mixed` is a gain per list with a clear loss per user or on a guardrail."""
    ratio_mismatch: bool


class ABResults(Strict):
    arms: list[ArmResult] = []
    left_out: dict[str, str] = {}
    """Tests, or `test / arm`, that give no result, each with the reason."""


class Point(Strict):
    """An arm's gains per list, beyond what a position-only model predicts."""

    experiment: str
    arm: str
    observed: float
    predicted: float
    error: float
    lists: int


class Vouched(Strict):
    """What the A/B history says of the evaluator on one measure."""

    verdict: Verdict
    reason: str
    experiments: int
    correlation: float | None
    forecast_error: float | None


class Gate(Strict):
    verdict: Verdict
    reason: str
    measure: str = "click"
    """The one that the verdict and the figures are of."""
    outcomes: dict[str, Vouched] = {}
    """By measure. Empty with clicks alone."""
    experiments: int
    correlation: float | None = None
    lower_bound: float | None = None
    signal: float | None = None
    slope: float | None = None
    forecast_error: float | None = None
    """How far predicted gains typically were from the truth, net of the tests' own noise."""
    tests_needed: int | None = None
    lists_per_test_needed: int | None = None
    points: list[Point] = []
    left_out: dict[str, str] = {}
    coverage: list[Check] = []
    """The kinds of effect that the tests do and do not vouch for."""

    def summary(self) -> Self:
        """Without what it says of single tests."""
        return self.model_copy(update={"points": [], "left_out": {}})


class Measures(Strict):
    """None where a measure is undefined, as AUC is without a click."""

    auc: float | None
    log_loss: float
    seq_rmse: float
    seq_corr: float | None


class PositionRate(Strict):
    position: int
    rows: int
    observed: float
    predicted: float


class SurfaceMeasures(Strict):
    lists: int
    observed: float
    """Clicks per list, as are those `predicted`."""
    predicted: float
    measures: Measures


class OutcomeMeasures(Strict):
    """An outcome other than the click, on the held-out lists."""

    observed: float
    """Per list, as is `predicted`. Some of it has yet to arrive."""
    predicted: float
    events: int
    high: float
    """The part of `observed` from the half of each position's items that is rated higher."""
    low: float
    tells: Literal["yes", "unclear", "reversed"]
    """Whether the evaluator tells high from low items, beyond chance."""


class Assessment(Strict):
    """An evaluator on the held-out lists and on the A/B history."""

    measures: Measures
    position_only: Measures
    calibration: list[PositionRate]
    checks: list[Check]
    gate: Gate
    surfaces: dict[str, SurfaceMeasures] = {}
    outcomes: dict[str, OutcomeMeasures] = {}
    unlearnt: list[str] = []
    """The declared outcomes of which the logs had too few events."""


class ReleaseCheck(Strict):
    """The judge's view of the new ranker."""

    passed: bool
    reason: str
    lists: int
    whole_sets: bool = False
    """Whether the lists' candidates were the real ones."""
    measure: str = "click"
    """The objective, which all gains but those of `outcomes` are in."""
    over_logged: Gain
    """Over the incoming order."""
    at_worst: Gain | None = None
    """The same, on the reading of the logs that is least kind to the ranker."""
    over_live: Gain | None
    surfaces: dict[str, Gain] = {}
    outcomes: Changes = {}
    """From the incoming order."""
    outcomes_over_live: Changes = {}


class LiveGain(Strict):
    """Served users against the standing holdout."""

    objective: str = "clicks"
    """What `per_list` and `per_user` measure, in words."""
    per_list: Gain
    per_user: Gain | None
    """None if on every day, tests chose too many of the lists."""
    guardrails: dict[str, Gain | None]
    outcomes: dict[str, Gain | None] = {}
    """Per user too: those that are neither guardrails nor the whole objective."""
    lists: int
    holdout_lists: int
    clear_losses: list[str]
    """Each outcome that is clearly worse, in words."""

    def __str__(self) -> str:
        per_user, others = {"per user": self.per_user}, self.outcomes | self.guardrails
        per_user |= {f"{name} per user": gain for name, gain in others.items()}
        said = (f"{name} {gain}" for name, gain in per_user.items() if gain)
        return "; ".join([f"{self.objective} per list {self.per_list}", *said])


class Evidence(Strict):
    """One night. A step that the night did not reach is None."""

    started: datetime | None = None
    finished: datetime
    outcome: RunOutcome
    reason: str
    release: str | None
    """What is live after this night."""
    project: str | None = None
    bento: str | None = None
    """The record's name and the release's tag, for when the record is lost."""
    validated: bool
    health: Health
    ab: ABResults
    live_gain: LiveGain | None
    gate: Gate
    split: Split
    evaluator: str | None
    generator: str | None = None
    assessment: Assessment | None
    champion_check: Check | None
    release_check: ReleaseCheck | None
    goal: Goal = Goal()
    trade_off: TradeOff | None = None
