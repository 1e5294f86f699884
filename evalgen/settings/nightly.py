"""`[nightly]`: when the run starts, what it keeps, and whom it tells."""

from datetime import date
from zoneinfo import available_timezones

from pydantic import Field, HttpUrl, PositiveFloat, PositiveInt, field_validator

from evalgen.schema.columns import Strict


class NightlySettings(Strict):
    hour: int = Field(
        default=3, ge=0, le=23, description="The hour at which the scheduled run starts."
    )
    timezone: str = Field(
        default="UTC", description="The time zone of `hour`, such as `Europe/Paris`."
    )
    webhook: HttpUrl | None = Field(
        default=None,
        repr=False,  # Its password, or its path, is a secret.
        description="An address that gets a JSON POST when something needs a person, such as a "
        "held night or a withdrawn release. It may hold a user name and password.",
    )
    trusted_days: list[date] = Field(
        default=[], description="Days (UTC) to train on although the health checks find them odd."
    )
    trusted_features: list[str] = Field(
        default=[],
        description="Features whose values may change wholly without keeping any day out of "
        "training, such as a campaign's name.",
    )
    keep_releases: PositiveInt = Field(
        default=5,
        description="How many of the latest releases to keep, with their bentos. The live and "
        "the previous release, and those in an A/B test, are kept as well.",
    )
    stale_release_days: PositiveFloat = Field(
        default=7, description="`status --check` fails when the live release is older than this."
    )
    stale_logs_days: PositiveFloat = Field(
        default=2,
        description="`status --check` fails when the latest ingested list is older than this.",
    )
    stale_feedback_days: PositiveFloat = Field(
        default=1,
        description="`status --check` fails when the service has had no click for this long, "
        "unless clicks arrive in your own logs instead.",
    )

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in available_timezones():
            raise ValueError(f"{name!r} is not a time zone; use a name such as 'Europe/Paris'")
        return name
