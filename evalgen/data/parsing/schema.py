"""The columns of the warehouse's tables under a project's settings."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from evalgen.data import sql
from evalgen.errors import EvalgenError
from evalgen.settings import Settings
from evalgen.settings.logs import LogSettings

Target = Literal["logged", "clicks", "item_facts", "user_facts"]
"""The tables of parsed rows: shown items, clicks logged apart, and what is known of an id."""

SQL_TYPES = {
    "id": "VARCHAR", "category": "VARCHAR", "position": "BIGINT", "click": "BOOLEAN",
    "timestamp": "TIMESTAMP", "number": "DOUBLE", "tags": "VARCHAR[]", "vector": "DOUBLE[]",
}  # fmt: skip
_SLOT = {"list_id": "id", "position": "position", "item_id": "id", "click": "click"}
_LIST = {"timestamp": "timestamp", "user_id": "id", "experiment": "id", "arm": "id"}


@dataclass(frozen=True)
class Schema:
    logs: LogSettings
    context: dict[str, str]
    item: dict[str, str]

    @classmethod
    def of(cls, settings: Settings) -> "Schema":
        declared = [*settings.features.kinds, *settings.logs.guardrails]
        uses = Counter(name.lower() for name in (*_SLOT, *_LIST, "clicked_item", *declared))
        for name in declared:
            if uses[name.lower()] > 1:
                raise EvalgenError(
                    f"{name!r} is declared twice, or is one of the log's own columns. A column is "
                    "one feature or one guardrail, whatever its letter case; mend evalgen.toml."
                )
            if not name or name.startswith("_") or "\0" in name:
                raise EvalgenError(f"Declare {name!r} under a name that starts with a letter.")
        return cls(settings.logs, dict(settings.features.context), dict(settings.features.item))

    @property
    def guardrails(self) -> dict[str, str]:
        return dict.fromkeys(self.logs.guardrails, "number")

    @property
    def outcomes(self) -> list[str]:
        """The click and the guardrails, as SQL."""
        return ["click", *map(sql.name, self.guardrails)]

    @property
    def rows(self) -> dict[str, str]:
        """The kind of each column of `impressions`."""
        return _SLOT | _LIST | self.context | self.item | self.guardrails

    @property
    def tables(self) -> dict[Target, dict[str, str]]:
        return {
            "logged": self.rows | {"_release": "id", "_traffic": "id"},
            "clicks": _SLOT | self.guardrails,
            "item_facts": {"item_id": "id", "timestamp": "timestamp"} | self.item,
            "user_facts": {"user_id": "id", "timestamp": "timestamp"} | self.context,
        }

    def separator(self, column: str) -> str:
        return self.logs.separators.get(column, "|")
