"""`[logs]`: where the logs are and how to read them."""

import codecs
import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from evalgen.schema.columns import Strict

LogColumn = Literal[
    "list_id", "position", "item_id", "click", "clicked_item",
    "timestamp", "user_id", "session_id", "experiment", "arm", "incoming_position", "surface",
    "event_id",
]  # fmt: skip
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
FilePattern = Annotated[Text, Field(pattern=r"^[^\x00]*[^\x00./][^\x00]*$")]


class LogSettings(Strict):
    paths: list[Text] = Field(
        default=[],
        description="Files and folders to read besides `logs/`: paths from the project folder, or "
        "URLs such as `s3://shop/exports`.",
    )
    select: dict[FilePattern, Text] = Field(
        default={},
        description="By pattern, DuckDB SQL that turns each such file, the table `file`, into a "
        "layout that evalgen reads.",
    )
    columns: dict[LogColumn, Text | list[Text]] = Field(
        default={}, description="The log's own name for a column, or several names if files differ."
    )
    clicks: list[FilePattern] = Field(
        default=[],
        description="Patterns, such as `clicks-*.csv`, of the files with one row per click.",
    )
    items: list[FilePattern] = Field(
        default=[], description="Patterns of the files with one row per item."
    )
    users: list[FilePattern] = Field(
        default=[], description="Patterns of the files with one row per user."
    )
    guardrails: list[Text] = Field(
        default=[], description="Outcomes, such as purchases, that ranking must not harm."
    )
    outcomes: dict[Text, list[FilePattern]] = Field(
        default={}, description="By outcome, patterns of the files with one row per event of it."
    )
    attribution_days: PositiveFloat = Field(
        default=7,
        le=90,
        description="An event without a `list_id` is credited to its user's last click on that "
        "item, if that was at most this long before.",
    )
    known_before_click: list[Text] = Field(
        default=[], description="Features that look as if they gave the click away, but do not."
    )
    separators: dict[str, Text] = Field(
        default={},
        description="By column, the text between several values in one cell. Default: `|`.",
    )
    timestamp_format: Text | None = Field(
        default=None,
        description="A strptime pattern, such as `%d/%m/%Y %H:%M`, for ambiguous dates.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None,
        description="The decimal mark, for files whose numbers (`1,234`) leave it open.",
    )
    encoding: str = Field(default="utf-8", description="The encoding of CSV and TSV files.")
    click_wait_minutes: NonNegativeFloat = Field(
        default=30,
        le=525_600,
        description="How long a list whose clicks are logged apart waits for them, at least.",
    )

    def names_of(self, column: LogColumn) -> list[str]:
        """What a file may call `column`, best first."""
        mapped = self.columns.get(column, [])
        return [*([mapped] if isinstance(mapped, str) else mapped), column]

    @field_validator("paths")
    @classmethod
    def _hold_no_password(cls, paths: list[str]) -> list[str]:
        """A file's URL is its name in messages, reports and the warehouse."""
        if any(re.search(r"://[^/]*:[^/]*@", path) for path in paths):
            raise ValueError("a URL should hold no password; give credentials in the environment")
        return paths

    @field_validator("outcomes")
    @classmethod
    def _are_not_clicks(cls, outcomes: dict[str, list[str]]) -> dict[str, list[str]]:
        if "click" in outcomes:
            raise ValueError("files of clicks go in logs.clicks")
        return outcomes

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding; try cp1252 or utf-16") from None
        return codecs.lookup(encoding).name.removesuffix("-sig")
