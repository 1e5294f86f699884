"""A sample of the logs, with every unexplained column as text."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from evalgen.logs import sql
from evalgen.logs.init.reading import Samples
from evalgen.logs.init.signs import check_layout, showing
from evalgen.logs.leaks import SAMPLE_ROWS
from evalgen.logs.names import USUAL_NAMES, plain
from evalgen.logs.parsing.events import dialect_of, event_fields
from evalgen.logs.parsing.layouts import is_packed, role_of
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.logs.parsing.values import typed_rows
from evalgen.logs.sources import LogFile
from evalgen.logs.storage import loading
from evalgen.logs.storage.database import create_tables
from evalgen.logs.storage.facts import with_facts
from evalgen.settings.logs import LogSettings


@dataclass(frozen=True)
class Rows:
    db: sql.Database
    frame: pl.DataFrame
    """Rows, with each candidate for a feature as text."""
    scopes: dict[str, str | None]
    """The candidates, as `context` or `item` where the layout already tells."""

    def of(self, candidate: str) -> pl.DataFrame:
        """The candidate as `value`, and as `number`: NaN if missing, null if it is no number."""
        n = list(self.scopes).index(candidate)
        own = ("list_id", "position", "item_id", "click", "timestamp", "user_id", "arm")
        rows = self.frame.select(*own, value=f"text{n}")
        self.db.register("spellings", rows.select("value").unique().to_arrow())
        numbers = self.db.sql("""
            SELECT value, CASE WHEN is_missing(value) THEN 'NaN'::DOUBLE
                ELSE coalesce(point_number(value), comma_number(value)) END AS number
            FROM spellings""").pl()
        return rows.join(numbers, "value", nulls_equal=True, maintain_order="left")


def sample_rows(
    db: sql.Database, samples: Samples, logs: LogSettings
) -> tuple[Rows, dict[str, str]]:
    """The rows, and the columns that cannot be features whatever they hold, with the reason."""
    scopes, unusable = _candidates(samples, logs)
    context = {name: "category" for name, scope in scopes.items() if scope == "context"}
    item = {name: "category" for name in scopes if name not in context}
    schema = Schema(logs, context, item, dict.fromkeys(logs.guardrails, "number"))
    create_tables(db, schema)
    for number, (file, table) in enumerate(samples.items()):
        with showing(file.name, table):
            projections = loading.projections_of(table, file.name, schema)
            loading.insert(db, schema, projections, number, file.name)
        db.execute("DROP TABLE touched")
    check_layout(db, samples, scopes)
    every = 1 + sql.one(db, "SELECT count(*) FROM logged") // SAMPLE_ROWS
    clicked = """EXISTS (FROM clicks c WHERE c.click AND c.list_id = l.list_id
        AND coalesce(c.item_id = l.item_id, c.position = l.position))"""
    shown = f"""(
        SELECT * REPLACE (coalesce(click, false) OR {clicked} AS click) FROM (
            SELECT DISTINCT ON (list_id, position) * FROM logged
            WHERE _fault IS NULL AND position IS NOT NULL AND hash(list_id) % {every} = 0) l)"""
    values = "".join(f", {sql.name(name)} AS text{n}" for n, name in enumerate(scopes))
    frame = db.sql(f"""
        SELECT list_id, position, item_id, click, timestamp,
            visitor_of(user_id, _session) AS user_id, experiment, arm {values}
        FROM {with_facts(db, shown, schema)} ORDER BY list_id, position""").pl()
    return Rows(db, frame, scopes), unusable


def check_notation(db: sql.Database, samples: Samples, schema: Schema) -> None:
    """Raise now for the ambiguous numbers that would stop an ingest."""
    for file, table in samples.items():
        with loading.blaming(file.name):
            for projection in loading.projections_of(table, file.name, schema):
                typed_rows(db, projection, schema)


def _candidates(
    samples: Samples, logs: LogSettings
) -> tuple[dict[str, str | None], dict[str, str]]:
    taken = {plain(name) for column in USUAL_NAMES for name in logs.names_of(column)}
    taken |= set(map(plain, logs.guardrails))
    found: dict[str, tuple[str, str | None]] = {}
    unusable = {}
    for file, table in samples.items():
        columns = _columns(file, table, logs)
        uses = Counter(plain(name) for name, _ in columns)
        for name, scope in columns:
            if plain(name) in taken:
                continue
            if not name.strip("_") or "\0" in name:
                unusable[name] = "it has no usable name"
            elif uses[plain(name)] > 1:
                unusable[name] = "two columns have this name"
            elif scope == "clicks":
                unusable[name] = "it is logged with the click, so it gives the outcome away"
            else:
                found.setdefault(plain(name), (name.lstrip("_"), scope))
    doubled = {plain(name) for name, why in unusable.items() if why.startswith("two")}
    scopes = dict(entry for key, entry in found.items() if key not in doubled)
    return scopes, {name: why for name, why in unusable.items() if name not in scopes}


def _columns(file: LogFile, table: RawTable, logs: LogSettings) -> list[tuple[str, str | None]]:
    if dialect := dialect_of(table):
        return list(event_fields(table, dialect).items())
    role, separator = role_of(file.name, logs), logs.separators.get("item_id", "|")
    if role == "outcomes":
        return []
    marks = (table.click_event, table.outcome_event)
    columns = [(name, raw) for name, raw in table.columns if raw not in marks]
    if role != "lists" or has_only_events(table):
        scope = {"items": "item", "users": "context"}.get(role, "clicks")
        return [(name, scope) for name, _ in columns if plain(name) != "id"]
    if is_packed(table, separator):
        return [
            (name, "item" if is_parallel(table, raw, separator) else "context")
            for name, raw in columns
        ]
    return [(name, None) for name, _ in columns]


def event_rows(table: RawTable) -> RawTable | None:
    """Those of a query's result that are no shown items."""
    return table.where(_is_event(table)) if table.click_event or table.outcome_event else None


def has_only_events(table: RawTable) -> bool:
    return bool(table.outcome_event) and not table.where(f"NOT ({_is_event(table)})").has("_line")


def _is_event(table: RawTable) -> str:
    marks = filter(None, (table.click_event, table.outcome_event))
    return " OR ".join(f"coalesce(plain_number({raw.text}) > 0, false)" for raw in marks)


def is_parallel(table: RawTable, raw: RawColumn, separator: str) -> bool:
    """Whether a column has one value for each item of its row."""
    items = table.find("item_id") or raw
    lengths = [f"len({own.split(separator).sql})" for own in (raw, items)]
    found = table.sample(f"CASE WHEN {lengths[1]} > 1 THEN {' = '.join(lengths)} END")
    return found.count(True) > 9 * found.count(False)
