"""`[serving]`: how the service treats traffic."""

from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from evalgen.schema.columns import MAX_SLOTS, Strict
from evalgen.schema.spelling import Id

MAX_PINS = 50
Name = Annotated[str, Field(min_length=1)]
ItemId = Annotated[Id, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]


def today() -> date:
    return datetime.now(UTC).date()


class SpacingRules(Strict):
    max_per: dict[str, PositiveInt] = Field(
        {}, description="By item feature, how many items of a list may share a value."
    )
    min_gap: dict[str, Annotated[int, Field(ge=0)]] = Field(
        {}, description="By item feature, how many items stand between two that share a value."
    )


class DefaultRules(SpacingRules):
    pin: dict[ItemId, Annotated[int, Field(ge=1, le=MAX_SLOTS)]] = Field(
        {}, max_length=MAX_PINS, description="By item id, its position, from 1."
    )
    exclude: Annotated[frozenset[ItemId], PlainSerializer(sorted, list[str])] = Field(
        frozenset(), description="Items that are never shown."
    )

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if both := self.pin.keys() & self.exclude:
            raise ValueError(f"{min(both)!r} is both pinned and excluded")
        if len(set(self.pin.values())) < len(self.pin):
            raise ValueError("two items are pinned to one position")
        return self


class Arm(SpacingRules):
    """One way to order lists. Its caps and gaps apply besides those of the request."""

    order: Literal["ranked", "incoming", "shuffled", "ascending", "descending", "grouped"] = Field(
        "ranked", description="What orders the arm's lists: a release, the caller, or a rule."
    )
    release: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = Field(
        None, description="For `ranked`: a kept release. Default: the live one."
    )
    by: str | None = Field(
        None, description="The item feature that `ascending`, `descending` or `grouped` goes by."
    )
    depth: PositiveInt | None = Field(
        None, description="For a rule-made order: reorder only this many leading candidates."
    )
    weight: PositiveFloat = Field(1.0, description="The arm's share of its test's users, in parts.")

    @model_validator(mode="after")
    def _fits_its_order(self) -> Self:
        if (self.by is None) == (self.order in ("ascending", "descending", "grouped")):
            raise ValueError("`by` goes with the orders ascending, descending and grouped")
        if self.release and self.order != "ranked":
            raise ValueError(f"`release` does not go with the order {self.order}")
        if self.depth and self.order in ("ranked", "incoming"):
            raise ValueError(f"`depth` does not go with the order {self.order}")
        return self

    @property
    def follows_live(self) -> bool:
        return self.order == "ranked" and not self.release

    @property
    def is_live(self) -> bool:
        """Whether its users get just what they would get outside the test."""
        return self.follows_live and not (self.max_per or self.min_gap)


class Experiment(Strict):
    arms: dict[Name, Arm] = Field(min_length=2, description="The arms by name, with the control.")
    share: Share = Field(
        1, description="The share of users that the test may take. Tests that overlap share them."
    )
    start: date = Field(date.min, description="The test's first day (UTC).")
    end: date = Field(date.max, description="The test's last day (UTC).")

    @model_validator(mode="after")
    def _has_a_day(self) -> Self:
        if self.end < self.start:
            raise ValueError("`end` is before `start`")
        return self


class Limits(Strict):
    body_mb: PositiveFloat = Field(8, description="The largest request body.")
    body_seconds: PositiveFloat = Field(10, description="How long a body may take to arrive.")
    candidates: PositiveInt = Field(2000, description="The most candidates in a request.")
    text: PositiveInt = Field(2048, description="The most characters in an id, category or tag.")
    tags: PositiveInt = Field(200, description="The most tags in one value.")
    events: PositiveInt = Field(1000, description="The most events in one call of `/feedback`.")
    queue: PositiveInt = Field(
        128, description="The most requests that wait in one of a worker's queues."
    )
    wait_ms: PositiveFloat = Field(
        1000, description="A request that waits through this much work for others gets a 503."
    )


class ServingSettings(Strict):
    holdout: Share = Field(0.05, description="The share of users who keep the incoming order.")
    explore: Share = Field(0.01, description="The share of ranked lists that try other items.")
    trial: Annotated[float, Field(gt=0, le=1)] = Field(
        0.2,
        description="The share of users that a new release starts with. With 1, there is no "
        "trial, and everyone but the holdout gets it at once.",
    )
    trial_days: PositiveFloat = Field(
        3,
        le=21,
        description="After this long, a trial that does not lean to a loss ends in a promotion.",
    )
    shadow: bool = Field(
        False, description="Answer with the incoming order, and log what would have been shown."
    )
    deadline_ms: PositiveFloat = Field(
        250, description="After this long, the service's search settles for the best list so far."
    )
    rules: DefaultRules = Field(DefaultRules(), description="Rules for every request.")
    tests: dict[Name, Experiment] = Field({}, description="The A/B tests to serve, by name.")
    limits: Limits = Field(Limits(), description="What the service refuses.")

    @property
    def named_releases(self) -> set[str]:
        arms = (arm for test in self.tests.values() for arm in test.arms.values())
        return {arm.release for arm in arms if arm.release}

    @property
    def live_arms(self) -> list[tuple[str, str]]:
        """The test and the name of each arm that `is_live`."""
        arms = ((name, *arm) for name, test in self.tests.items() for arm in test.arms.items())
        return [(name, label) for name, label, arm in arms if arm.is_live]

    @property
    def planned_splits(self) -> dict[str, dict[str, float]]:
        """For each declared test, the weight of each arm."""
        return {
            name: {label: arm.weight for label, arm in test.arms.items()}
            for name, test in self.tests.items()
        }
