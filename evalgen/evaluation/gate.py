"""The A/B gate: do an evaluator's predicted gains agree with those that past tests measured?

`passed` needs evidence for the model and `failed` needs evidence against it. Nothing here is
random, so asking again gives the same answer. docs/gate.md explains the thresholds.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from evalgen.schema.evidence import ArmResult, Gain, Gate, Point, Verdict
from evalgen.schema.live import TRIAL_NAME

MIN_TESTS = 8
MIN_SIGNAL, STRONG_SIGNAL = 0.5, 0.7
MIN_CORRELATION = 0.6
MIN_RIGHT_SIGNS = 0.8
MIN_SLOPE, MAX_SLOPE = 0.5, 2.0
CLEAR = 3
"""Standard errors beyond which a gain is clear."""
Z = 1.645
"""For one-sided 95% bounds."""
MAX_LOG_ERROR = 0.5
"""That of about eight events a side."""
WELL_TRAINED = 0.85
"""The correlation of such an evaluator's gains with the true ones."""


@dataclass(frozen=True)
class Regression:
    """The line through observed against predicted gains. The arms of a test share one vote."""

    tests: int
    correlation: float
    slope: float
    slope_error: float
    variance: float
    """Of the observed gains."""
    noise_variance: float
    """The part of `variance` that chance alone would give."""
    mean_squared_error: float
    """Between observed and predicted gains."""

    @classmethod
    def of(cls, points: Sequence[Point]) -> Self:
        arms = Counter(point.experiment for point in points)
        weights = np.array([1 / arms[point.experiment] for point in points])
        x, y, error = np.array([(p.predicted, p.observed, p.error) for p in points]).T
        (var_x, cov), (_, var_y) = np.cov(x, y, aweights=weights)
        flat = min(var_x, var_y) < 1e-12
        r = 0.0 if flat else float(np.clip(cov / math.sqrt(var_x * var_y), -0.999999, 0.999999))
        return cls(
            tests=len(arms),
            correlation=r,
            slope=0.0 if flat else cov / var_x,
            slope_error=0.0 if flat else math.sqrt((1 - r**2) * var_y / var_x / (len(arms) - 2)),
            variance=var_y,
            noise_variance=float(np.average(error**2, weights=weights)),
            mean_squared_error=float(np.average((y - x) ** 2, weights=weights)),
        )

    @property
    def true_variance(self) -> float:
        return self.variance - self.noise_variance

    @property
    def model_error(self) -> float:
        """The root of the mean squared error that chance does not explain.

        It is no less than these tests could tell from chance, or noisy ones would put it at zero.
        """
        resolution = self.noise_variance * math.sqrt(2 / self.tests)
        return math.sqrt(max(resolution, self.mean_squared_error - self.noise_variance))

    @property
    def signal(self) -> float:
        """The correlation that the true gains would have with the observed ones."""
        return math.sqrt(self.true_variance / self.variance) if self.true_variance > 0 else 0.0

    def bound(self, z: float) -> float:
        """Fisher's bound on the correlation, `z` standard errors away."""
        if self.tests <= 3:
            return math.copysign(1, z)
        return math.tanh(math.atanh(self.correlation) + z / math.sqrt(self.tests - 3))


@dataclass(frozen=True)
class Agreement:
    """The fit with and without the most extreme test, so that no single test decides."""

    whole: Regression
    trimmed: Regression

    @classmethod
    def of(cls, points: Sequence[Point]) -> Self:
        whole = Regression.of(points)
        middle = float(np.median([point.observed for point in points]))
        extreme = max(points, key=lambda point: abs(point.observed - middle)).experiment
        rest = [point for point in points if point.experiment != extreme]
        return cls(whole, Regression.of(rest) if whole.tests > 3 else whole)

    @property
    def signal(self) -> float:
        return min(self.whole.signal, self.trimmed.signal)

    @property
    def informative(self) -> bool:
        """Whether the tests differ by more than a history of A/A tests would."""
        return self.whole.signal >= STRONG_SIGNAL and self.trimmed.signal >= MIN_SIGNAL

    @property
    def threshold(self) -> float:
        """At least the correlation that a model could reach by knowing who fell into which arm."""
        return max(MIN_CORRELATION, math.sqrt(1 - self.signal**2))

    @property
    def lower_bound(self) -> float:
        return min(self.whole.bound(-Z), self.trimmed.bound(-Z))

    @property
    def upper_bound(self) -> float:
        return max(self.whole.bound(Z), self.trimmed.bound(Z))


def point_of(
    arm: ArmResult, predicted: float, position_only: float, measure: str = "click"
) -> Point:
    """Take from both gains what a change of list length would bring by itself.

    With few events, a gain that is low by chance also has a narrow interval. So the error of
    another measure than clicks is at least that of its logarithm. `can_tell` must hold.
    """
    gain = arm.outcomes[measure].gain
    assert gain
    return Point(
        experiment=arm.experiment,
        arm=arm.arm,
        observed=gain.value - position_only,
        predicted=predicted - position_only,
        error=gain.error if measure == "click" else max(gain.error, _log_error(gain)),
        lists=arm.lists + arm.control_lists,
    )


def can_tell(arm: ArmResult, measure: str) -> bool:
    """Whether both sides had enough of it for a gain and its error to mean something."""
    gain = arm.outcomes[measure].gain
    return measure == "click" or bool(gain and _log_error(gain) < MAX_LOG_ERROR)


def _log_error(gain: Gain) -> float:
    return math.log((1 + gain.high) / (1 + gain.low)) / (2 * 1.96) if gain.low > -1 else math.inf


def could_pass(gate: Gate) -> bool:
    """Whether a well trained evaluator would pass on these tests, with room to spare."""
    if gate.experiments < MIN_TESTS or not gate.signal:
        return False
    bound = math.atanh(WELL_TRAINED * gate.signal) - Z / math.sqrt(gate.experiments - 3)
    return math.tanh(bound) > max(MIN_CORRELATION, math.sqrt(1 - gate.signal**2))


def decide(points: Sequence[Point], left_out: Mapping[str, str], clicks_per_list: float) -> Gate:
    """The verdict. `clicks_per_list` serves to estimate the traffic that a first test needs."""
    points, quiet = _without_quiet_trials(points)
    points, noisy = _without_noisy(points)
    left_out = {**left_out, **quiet, **noisy}
    tests = len({point.experiment for point in points})
    fit = Agreement.of(points) if tests >= 3 else None
    verdict, reason = _verdict(points, fit, left_out)
    more = lists = None
    if verdict == "insufficient":
        more, lists = _tests_needed(tests, fit), _lists_needed(points, fit, clicks_per_list)
        further = f"{more}{' more' if tests else ''} {'test' if more == 1 else 'tests'}"
        reason += f" Roughly {further} of {lists:,} lists each should settle it."
    return Gate(
        verdict=verdict,
        reason=reason,
        experiments=tests,
        correlation=fit.whole.correlation if fit else None,
        lower_bound=fit.lower_bound if fit else None,
        signal=fit.signal if fit else None,
        slope=fit.whole.slope if fit else None,
        forecast_error=fit.whole.model_error if fit and tests >= MIN_TESTS else None,
        tests_needed=more,
        lists_per_test_needed=lists,
        points=points,
        left_out=left_out,
    )


def _without_quiet_trials(points: Sequence[Point]) -> tuple[list[Point], dict[str, str]]:
    """Most nights' releases are as good as the last. A year of such trials would drown any test.

    A trial stays if a gain was predicted or observed, as it may then count against the model.
    """
    telling = {
        point.experiment
        for point in points
        if not TRIAL_NAME.fullmatch(point.experiment)
        or max(abs(point.predicted), abs(point.observed)) > CLEAR * point.error
    }
    quiet = sorted({point.experiment for point in points} - telling, reverse=True)
    dropped = quiet[max(0, MIN_TESTS - len(telling)) :]
    why = "neither its predicted nor its observed gain stands out from chance"
    return [p for p in points if p.experiment not in dropped], dict.fromkeys(dropped, why)


def _without_noisy(points: Sequence[Point]) -> tuple[list[Point], dict[str, str]]:
    def noise(point: Point) -> float:  # as a share of the arm's clicks, or big wins would go first
        return point.error / max(1, 1 + point.observed)

    limit = 3 * np.median([*map(noise, points)]) if points else 0
    kept = [point for point in points if noise(point) <= limit]
    counted = {point.experiment for point in kept}
    return kept, {
        f"{p.experiment} / {p.arm}" if p.experiment in counted else p.experiment: (
            "its standard error is over three times the median"
        )
        for p in points
        if noise(p) > limit
    }


def _verdict(
    points: Sequence[Point], fit: Agreement | None, left_out: Mapping[str, str]
) -> tuple[Verdict, str]:
    clear, wrong = _signs(points)
    signs = f"The evaluator has the wrong sign on {wrong} of {clear} tests with a clear result."
    if wrong >= 2 and wrong > clear / 2:
        return "failed", signs
    if fit is None or fit.whole.tests < MIN_TESTS:
        return "insufficient", _too_few(len({point.experiment for point in points}), left_out)
    if not fit.informative:
        return "insufficient", (
            f"The gains of the {fit.whole.tests} A/B tests differ too little beyond chance to "
            "check a model against."
        )
    agreement = (
        f"Predicted and observed gains correlate at {fit.whole.correlation:.2f} "
        f"over {fit.whole.tests} A/B tests"
    )
    slope = fit.whole.slope
    sizes = f"Observed gains are {slope:.2f} times the predicted ones"
    margin = scipy.stats.t.ppf(0.99, fit.whole.tests - 2) * fit.whole.slope_error
    if fit.signal >= STRONG_SIGNAL:
        if fit.upper_bound < MIN_CORRELATION:
            return "failed", f"{agreement}, clearly under the {MIN_CORRELATION} that is needed."
        if slope + margin < MIN_SLOPE or slope - margin > MAX_SLOPE:
            return "failed", f"{sizes}, clearly outside {MIN_SLOPE} to {MAX_SLOPE}."
    agreement += f" (lower bound {fit.lower_bound:.2f}"
    if fit.lower_bound <= fit.threshold:
        return "insufficient", f"{agreement}; over {fit.threshold:.2f} is needed)."
    if not MIN_SLOPE <= slope <= MAX_SLOPE:
        return "insufficient", f"{sizes}; {MIN_SLOPE} to {MAX_SLOPE} is needed."
    if clear - wrong < MIN_RIGHT_SIGNS * clear:
        return "insufficient", signs
    return "passed", f"{agreement})."


def _signs(points: Sequence[Point]) -> tuple[int, int]:
    """How many tests are clear, and on how many of those the clearest arm is predicted wrongly."""
    clear = [point for point in points if abs(point.observed) > CLEAR * point.error]
    by_test = {p.experiment: p for p in sorted(clear, key=lambda p: abs(p.observed))}
    return len(by_test), sum(p.observed * p.predicted <= 0 for p in by_test.values())


def _too_few(tests: int, left_out: Mapping[str, str]) -> str:
    if not tests and not left_out:
        return "There is no A/B history to check the evaluator against."
    reason = f"The A/B history has {tests} usable of the {MIN_TESTS} tests that are needed."
    if left_out:
        [(cause, count)] = Counter(left_out.values()).most_common(1)
        reason += f" Left out: {len(left_out)}, of which {count} because {cause}."
    return reason


def _tests_needed(tests: int, fit: Agreement | None) -> int:
    """Enough for the lower bound to clear the threshold, at a correlation of 0.8 or more."""
    hoped = max(0.8, fit.trimmed.correlation) if fit and tests >= MIN_TESTS else 0.9
    enough = 4 + math.ceil((Z / (math.atanh(hoped) - math.atanh(MIN_CORRELATION))) ** 2)
    return max(max(MIN_TESTS, enough) - tests, tests // 4, 1)


def _lists_needed(points: Sequence[Point], fit: Agreement | None, clicks_per_list: float) -> int:
    """Enough for a standard error of a third of the gains' spread, taken as 10% until seen."""
    seen = fit and fit.informative
    variance = fit.trimmed.true_variance if fit and seen else 0.1**2
    if points:
        noise_of_one_list = float(np.median([point.error**2 * point.lists for point in points]))
    else:  # two equal arms, and twice Poisson's variance because users differ
        noise_of_one_list = 8 / (clicks_per_list or 1)
    return max(100, int(float(f"{9 * noise_of_one_list / variance:.2g}")))
