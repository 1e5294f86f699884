"""What the logs hold that does not reach training, as `ingest` and `status` tell it."""

from collections import Counter
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ValidationError

from evalgen.project import Project
from evalgen.schema.spelling import spelled
from evalgen.store import write_atomically

if TYPE_CHECKING:  # `status` opens no database
    from evalgen.logs.warehouse import Warehouse

_FILE = "warehouse/accounts.json"
_NAMED = 10
_CLICKS = """
    SELECT count(*), count_if(ledger.list_id IS NULL), min(list_id) FILTER (ledger.list_id IS NULL),
        (SELECT coalesce(sum(stray_clicks), 0) FROM ledger)
    FROM (SELECT DISTINCT list_id, item_id, position FROM clicks WHERE click AND _fault IS NULL)
    LEFT JOIN ledger USING (list_id)"""
_SKIPPED = """
    SELECT reason, sum(count) FROM skipped
    WHERE _file IN (SELECT max(id) FROM kept.files GROUP BY path) GROUP BY reason ORDER BY reason"""
_UNCREDITED = {
    "no_click": "follow no click on their item by their visitor, in a list with a timestamp, "
    "within logs.attribution_days",
    "no_list": "name a list that has not been logged or is in quarantine",
    "not_shown": "name an item or a position that their list did not show",
    "no_value": "have no value",
    "broken": "are in quarantine",
}
_TABLES = {
    "item": "SELECT DISTINCT item_id AS id FROM logged",
    "user": "SELECT DISTINCT user_id AS id FROM ledger",
}


class Accounts(BaseModel):
    clicks_apart: int = 0
    """The distinct clicks that were logged apart from their lists."""
    clicks_without_list: int = 0
    clicks_without_item: int = 0
    """Their list is known, but did not show the item or slot that they name."""
    unknown_list: str | None = None
    """One of the list ids that only clicks have."""
    events: dict[str, dict[str, int]] = {}
    """By outcome, how many events are `credited`, and how many are not for each reason."""
    undeclared: dict[str, int] = {}
    """How many events there are of the commonest outcomes that the settings do not name."""
    table_rows: dict[str, tuple[int, int]] = {}
    """For the tables of `item` and `user`, how many rows match no logged id, and of how many."""
    skipped: dict[str, int] = {}
    """By what they are."""
    left_out: list[str] = []
    """Why sound lists are held back."""
    passed_over: list[str] = []
    refused: dict[str, str] = {}

    @classmethod
    def of(cls, warehouse: Warehouse) -> Self:
        """All but what is said of files, which only an ingest knows."""
        from evalgen.logs.storage.waiting import why_left_out

        db = warehouse.db
        [(clicks, listless, example, itemless)] = db.execute(_CLICKS).fetchall()
        skipped = db.execute(_SKIPPED)
        accounts = cls(
            skipped=dict(skipped.fetchall()),
            clicks_apart=clicks,
            clicks_without_list=listless or 0,
            clicks_without_item=itemless,
            unknown_list=example,
            left_out=why_left_out(db),
        )
        accounts._count_events(warehouse)
        for unit, logged in _TABLES.items():
            rows = f"SELECT count(*) FROM {unit}_facts WHERE _fault IS NULL"
            if total := db.execute(rows).fetchall()[0][0]:
                unmatched = f"{rows} AND NOT EXISTS (FROM ({logged}) WHERE id = {unit}_id)"
                accounts.table_rows[unit] = db.execute(unmatched).fetchall()[0][0], total
        return accounts

    def _count_events(self, warehouse: Warehouse) -> None:
        declared = {spelled(name): name for name in warehouse.schema.outcomes}
        others = Counter[str]()
        for name, state, count in warehouse.db.execute("FROM event_counts ORDER BY ALL").fetchall():
            if name in declared:
                self.events.setdefault(declared[name], {})[state] = count
            else:
                others[name[:100]] += count
        self.undeclared = dict(others.most_common(_NAMED))

    @classmethod
    def read(cls, project: Project) -> Self | None:
        """As the warehouse last left them. The next ingest makes up for a damaged file."""
        try:
            return cls.model_validate_json((project.state / _FILE).read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    def save(self, project: Project) -> None:
        if self != self.read(project):
            write_atomically(project.state / _FILE, self.model_dump_json())

    @property
    def unmatched_clicks(self) -> int:
        return self.clicks_without_list + self.clicks_without_item

    @property
    def clicks_mostly_unmatched(self) -> bool:
        return 2 * self.unmatched_clicks > self.clicks_apart

    @property
    def sentences(self) -> list[str]:
        return [
            *(f"Refused {file}: {reason}" for file, reason in self.refused.items()),
            *filter(None, [self._of_files(), self.of_clicks(), *map(self._of_events, self.events)]),
            *(
                f"{count:,} events from /feedback are of {name!r}, which evalgen.toml does not "
                "declare. They are kept, and count once it is in logs.guardrails or [objective]."
                for name, count in self.undeclared.items()
            ),
            *(
                f"{unmatched:,} of {total:,} rows in the tables of {unit}s match no logged {unit}."
                for unit, (unmatched, total) in self.table_rows.items()
                if unmatched
            ),
            *(f"Skipped {count:,} {what}." for what, count in self.skipped.items() if count),
            *self.left_out,
        ]

    def of_clicks(self) -> str | None:
        if not self.unmatched_clicks:
            return None
        causes = {
            f"name a list that has not been logged, such as {self.unknown_list!r}": (
                self.clicks_without_list
            ),
            "name an item or a position that their list did not show": self.clicks_without_item,
        }
        return (
            f"{self.unmatched_clicks:,} of {self.clicks_apart:,} clicks match no shown item: "
            f"{', and '.join(f'{count:,} {cause}' for cause, count in causes.items() if count)}."
        )

    def _of_events(self, outcome: str) -> str | None:
        counts = self.events[outcome]
        lost = {cause: counts[state] for state, cause in _UNCREDITED.items() if state in counts}
        if not lost:
            return None
        causes = "; ".join(f"{count:,} {cause}" for cause, count in lost.items())
        return (
            f"{sum(lost.values()):,} of {sum(counts.values()):,} events of {outcome!r} are "
            f"credited to no shown item: {causes}."
        )

    def _of_files(self) -> str | None:
        if not self.passed_over:
            return None
        more = len(self.passed_over) - _NAMED
        names = ", ".join(self.passed_over[:_NAMED]) + f" and {more:,} more" * (more > 0)
        return f"Passed over {names}: not CSV, TSV, JSON Lines or Parquet."
