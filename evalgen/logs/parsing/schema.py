"""The columns of the warehouse's tables under a project's settings."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from evalgen.errors import EvalgenError
from evalgen.features.base import ColumnType
from evalgen.features.kinds import KINDS
from evalgen.logs import sql
from evalgen.logs.names import plain
from evalgen.settings import Settings
from evalgen.settings.logs import LogSettings

Target = Literal["logged", "clicks", "events", "item_facts", "user_facts"]
"""The tables of parsed rows: items of lists, clicks and outcomes logged apart, and facts of ids."""

_WHOLE = "@ = trunc(@) AND @ BETWEEN 0 AND 9e15"
COLUMN_TYPES = {
    "id": ColumnType("VARCHAR"),
    "position": ColumnType("DOUBLE", "a whole number", _WHOLE, stored="BIGINT"),
    "place": ColumnType("BIGINT"),
    "click": ColumnType(
        "DOUBLE", "0/1, true/false, yes/no or a count", "@ >= 0 AND isfinite(@)", "@ > 0", "BOOLEAN"
    ),
    "amount": ColumnType("DOUBLE", "a number below 10^15", "abs(@) < 1e15"),
    "timestamp": ColumnType(
        "TIMESTAMP",
        "a time in ISO 8601, Unix time or logs.timestamp_format",
        "@ BETWEEN '1970-01-01' AND '2200-01-01'",
    ),
} | {name: kind.column_type for name, kind in KINDS.items()}
"""By kind: those of the log's own columns, and those of features."""

_SLOT = {"list_id": "id", "position": "position", "item_id": "id", "click": "click"}
_LIST = {"timestamp": "timestamp", "user_id": "id", "experiment": "id", "arm": "id"}
_OPTIONAL = {"incoming_position": "_incoming", "surface": "_surface", "session_id": "_session"}
"""Columns whose names a feature or outcome may take, and the names that they are stored under."""
_SERVED = {"_release": "id", "_traffic": "id", "_offered": "place"}
"""What only the service knows of a list. `_offered` counts its eligible candidates."""
_EVENT = {
    "list_id": "id", "position": "position", "item_id": "id", "user_id": "id", "session_id": "id",
    "timestamp": "timestamp", "event_id": "id", "outcome": "id", "value": "amount",
    "quantity": "amount",  # multiplies the value
    "is_counted": "click",  # the value gives only the sign of a 1
    "is_refund": "click",  # the value subtracts, whatever its sign
    "is_timed": "click",  # the timestamp is more than a date
    "on_click": "click",  # it came on the row of a click, with no id
    "variant": "id",  # tells apart a file's rows that are otherwise one event
}  # fmt: skip


@dataclass(frozen=True)
class Schema:
    logs: LogSettings
    context: dict[str, str]
    item: dict[str, str]
    outcomes: dict[str, str] = field(default_factory=dict)
    """Those besides the click."""

    @classmethod
    def of(cls, settings: Settings) -> Schema:
        declared = [*settings.features.kinds, *settings.outcomes]
        uses = Counter(name.lower() for name in (*_SLOT, *_LIST, "clicked_item", *declared))
        for name in declared:
            if uses[name.lower()] > 1:
                raise EvalgenError(
                    f"{name!r} is declared twice, or is one of the log's own columns. A column is "
                    "one feature or one outcome, whatever its letter case; mend evalgen.toml."
                )
            if not name or name.startswith("_") or "\0" in name:
                raise EvalgenError(f"Declare {name!r} under a name that starts with a letter.")
        features, outcomes = settings.features, dict.fromkeys(settings.outcomes, "number")
        return cls(settings.logs, dict(features.context), dict(features.item), outcomes)

    @property
    def labels(self) -> list[str]:
        """The click and the other outcomes, as SQL."""
        return ["click", *map(sql.name, self.outcomes)]

    @property
    def optional(self) -> dict[str, str]:
        """The stored name of each optional column that is not declared as something else."""
        declared = set(map(plain, self.context | self.item | self.outcomes))
        return {name: stored for name, stored in _OPTIONAL.items() if plain(name) not in declared}

    @property
    def rows(self) -> dict[str, str]:
        """The kind of each stored column of a row.

        `_filled` names the features that were not sent. `_place` is the incoming place, from 0,
        exactly as the service ranked with it.
        """
        own = {"_incoming": "place", "_place": "place", "_surface": "id", "_filled": "tags"}
        own |= {"_session": "id"}
        return _SLOT | _LIST | own | self.context | self.item | self.outcomes

    @property
    def impressions(self) -> str:
        """SQL for the columns of `impressions`, from a stored row and its shifts."""
        values = {"_incoming": "_incoming + _incoming_shift"}
        return ", ".join([
            "list_id, position + _shift AS position, item_id, click", *_LIST,
            *(f"{values.get(stored, stored)} AS {name}" for name, stored in self.optional.items()),
            *map(sql.name, self.context | self.item | self.outcomes), "_place",
        ])  # fmt: skip

    @property
    def tables(self) -> dict[Target, dict[str, str]]:
        return {
            "logged": self.rows | _SERVED,
            "clicks": _SLOT | {"_time": "timestamp"},  # of the service's feedback
            "events": _EVENT,
            "item_facts": {"item_id": "id", "timestamp": "timestamp"} | self.item,
            "user_facts": {"user_id": "id", "timestamp": "timestamp"} | self.context,
        }

    def separator(self, column: str) -> str:
        return self.logs.separators.get(column, "|")
