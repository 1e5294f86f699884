"""`[gate]`: which A/B tests count, and what may be released without them."""

from typing import Annotated

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, StringConstraints

from evalgen.schema.columns import Strict
from evalgen.schema.spelling import Id

CONTROL = "control"

Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class GateSettings(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    baseline: Id = Field(
        default=CONTROL,
        alias="control",
        description='The name of every A/B test\'s baseline arm. With `""`, it is `control` or, in '
        "a test without that arm, the lists that have none.",
    )
    allow_unvalidated: bool = Field(
        default=False,
        description="Release on offline checks alone while the gate's verdict is `insufficient`.",
    )
    exclude: dict[Id, Reason] = Field(
        default={}, description="Tests that the gate must not count, each with the reason why."
    )
    max_test_age_days: PositiveInt = Field(
        default=365,
        description="A test that ended this long before the latest logs no longer counts.",
    )
    planned_splits: dict[Id, dict[Id, PositiveFloat]] = Field(
        default={},
        description="For tests that evalgen did not serve: each arm's planned share of users. "
        "A test whose split is clearly off is flagged and left out of the gate.",
    )
    lower_is_better: list[str] = Field(
        default=[], description="Guardrails for which a rise is a loss, such as complaints."
    )

    @property
    def control(self) -> str:
        """The name that every test's baseline goes by, also one that is logged without a name."""
        return self.baseline or CONTROL

    @property
    def no_arm_is_control(self) -> bool:
        return not self.baseline
