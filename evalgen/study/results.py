"""What a study found, as plain records. `study.json` is `Results`."""

from datetime import datetime

from pydantic import computed_field

from evalgen.schema.columns import Strict
from evalgen.schema.evidence import Measures, Point, Split


class EvaluatorResult(Strict):
    """None where a measure is undefined, or where the logs do not allow the model."""

    auc: float | None = None
    log_loss: float | None = None
    seq_rmse: float | None = None
    seq_corr: float | None = None
    ab_correlation: float | None = None
    training_seconds: float | None = None
    not_trained: str | None = None
    """The reason."""
    points: tuple[Point, ...] = ()


class Clicks(Strict):
    """Expected clicks per list, by how the list was found."""

    greedy: float
    sampling_20: float
    sampling_40: float


class Variety(Strict):
    coverage: dict[str, float]
    """For each category feature, how many different values a list holds."""
    pattern_shares: list[float]
    """The share of three-item runs that are the best pattern, one of the best two, and so on."""


class GeneratorResult(Strict):
    """A generator with an evaluator as its selector, and as the source of any rewards."""

    generator: str
    selector: str
    own: Clicks
    judged: Clicks
    variety: Variety
    """Of the lists chosen from 40 samples."""


class Logged(Strict):
    """The logged lists of the same requests."""

    own: dict[str, float]
    """Expected clicks per list, by selector."""
    judged: float
    variety: Variety


class Pattern(Strict):
    run: tuple[str, str, str]
    shown: int
    clicks: float


class Patterns(Strict):
    feature: str
    best: list[Pattern]


class Positions(Strict):
    """Matrices over pairs of positions."""

    attention: list[list[float]] | None
    correlation: list[list[float | None]]


class Results(Strict):
    finished: datetime
    split: Split
    evaluators: dict[str, EvaluatorResult]
    position_only: Measures
    requests: int
    trials: list[GeneratorResult]
    logged: Logged
    positions: Positions
    patterns: Patterns | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def selector(self) -> str:
        """The evaluator that `generators` are scored by."""
        return self.trials[0].selector

    @computed_field  # type: ignore[prop-decorator]
    @property
    def generators(self) -> dict[str, Clicks]:
        return {t.generator: t.own for t in self.trials if t.selector == self.selector}

    def measured(self, measure: str) -> dict[str, float]:
        """One measure, for the evaluators that have it."""
        values = {name: getattr(found, measure) for name, found in self.evaluators.items()}
        return {name: value for name, value in values.items() if value is not None}
