"""`[study]`: what `evalgen study` looks into."""

from pydantic import Field

from evalgen.schema.columns import Strict


class StudySettings(Strict):
    pattern_feature: str | None = Field(
        None,
        description="The item category whose three-item patterns the study ranks. "
        "Default: the one with the fewest values.",
    )
