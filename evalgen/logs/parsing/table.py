"""A copy's columns, found by name."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.formats.copies import SELECTED, ArchivedLog
from evalgen.logs.formats.json_lines import pointer
from evalgen.logs.names import USUAL_NAMES, plain
from evalgen.logs.parsing.schema import Target
from evalgen.settings.logs import LogSettings

_MAX_KEYS = 200
"""A record with more keys is a map of data, not a set of columns."""

CLEAN_TEXT = "TEXT"
"""The type of a column that is some other's `text` already. Long SQL is slow to plan."""

REASON_COLUMN = "quarantine_reason"
"""Marks an export of the quarantine. Mended and ingested, it replaces the lists that it holds."""


@dataclass(frozen=True)
class RawColumn:
    """An SQL expression and its type."""

    sql: str
    type: str = "VARCHAR"

    @property
    def is_list(self) -> bool:
        return self.type.endswith("]")

    @property
    def is_number(self) -> bool:
        return not self.is_list and (self._is_fraction or self.type.endswith(("INT", "INTEGER")))

    @property
    def _is_fraction(self) -> bool:
        return self.type.startswith(("FLOAT", "DOUBLE", "DECIMAL"))

    def element(self, expression: str) -> RawColumn:
        return RawColumn(expression, self.type[: self.type.rindex("[")])

    @property
    def text(self) -> str:
        """The value as a CSV file would spell it, or NULL if it is empty."""
        if self.type == CLEAN_TEXT:
            return self.sql
        if self.is_list or self.type.startswith(("STRUCT", "MAP")):
            return f"to_json({self.sql})::VARCHAR"
        if self._is_fraction:
            return f"float_text({self.sql})"
        text = f"{self.sql}::VARCHAR"
        if self.type == "BLOB":  # some writers do not mark their strings as text
            text = f"coalesce(try(decode({self.sql})), hex({self.sql}))"
        return rf"CASE WHEN {text} NOT IN ('', '\N') THEN {text} END"

    @property
    def spelled(self) -> str:
        """The value as an id, in the one spelling that all formats and requests share."""
        return self.text if self.is_number else f"spelled({self.text})"

    @property
    def category(self) -> str:
        return f"spelled_category({self.text})"

    @property
    def plain_time(self) -> str:
        """The value as a time, where neither a setting nor other rows are needed to read it."""
        return f"try(read_time({self.text}, ['%Y %m %d']))"

    def split(self, separator: str) -> RawColumn:
        if self.is_list:
            return self
        return RawColumn(f"read_list({self.text}, {sql.text(separator)})", "VARCHAR[]")

    def each(self, separator: str, reading: Literal["text", "spelled", "category"]) -> str:
        """A cell's several values as a list."""
        values = self.split(separator)
        part = getattr(values.element("part"), reading)
        return f"list_transform({values.sql}, lambda part: {part})"


@dataclass(frozen=True)
class Projection:
    """Rows for one table, with their values still as the file has them."""

    target: Target
    source: str
    """A relation with `_line`, over which `columns` and `fault` are expressions."""
    columns: dict[str, RawColumn]
    fault: str = "_fault"
    skips: str | None = None
    """The query for its lines that hold no data."""


@dataclass(frozen=True)
class RawTable:
    db: sql.Database
    copy: ArchivedLog
    settings: LogSettings
    condition: str | None = None
    """Narrows the table to some of the copy's rows."""
    is_sparse: bool = False
    """Whether a column that is empty in those rows is another file's."""

    @property
    def rows(self) -> str:
        rows = self.copy.rows
        return f"(FROM {rows} WHERE {self.condition})" if self.condition else rows

    @property
    def click_event(self) -> RawColumn | None:
        """Of a query's result: whether a row is a click, and not a shown item."""
        return self._of_query("click_event")

    @property
    def outcome_event(self) -> RawColumn | None:
        """Of a query's result: whether a row only brings values of outcomes."""
        return self._of_query("outcome_event")

    def _of_query(self, name: str) -> RawColumn | None:
        from_query = self.copy.selected or REASON_COLUMN in self.copy.header
        return self.named(name) if from_query else None

    def where(self, condition: str) -> RawTable:
        return replace(self, condition=f"({self.condition or 'true'}) AND ({condition})")

    @cached_property
    def own(self) -> list[tuple[str, RawColumn]]:
        types = sql.types_of(self.db, f"FROM {self.copy.rows}")
        columns = [RawColumn(f"c{n}", types[f"c{n}"]) for n in range(len(self.copy.header))]
        if REASON_COLUMN in self.copy.header:  # undo what made the export safe in spreadsheets
            unquote = r"regexp_replace({}, '^''([-+=@])', '\1')"
            columns = [
                RawColumn(unquote.format(c.sql)) if c.type == "VARCHAR" else c for c in columns
            ]
        named = zip(self.copy.header, columns, strict=True)
        return [(name, raw) for name, raw in named if name != SELECTED]

    @cached_property
    def columns(self) -> list[tuple[str, RawColumn]]:
        """The file's own columns, with the keys of nested records in their place."""
        taken, columns = {"id", *map(plain, self.copy.header)}, []
        openings = ", ".join(
            f"left({raw.sql if raw.type == 'VARCHAR' else raw.text}, 3)" for _, raw in self.own
        )
        starts = self.sample(f"[{openings}]")
        for n, (name, raw) in enumerate(self.own):
            keys = self._keys(raw, {row[n] for row in starts})
            columns += [(f"{name}.{k}" if plain(k) in taken else k, c) for k, c in keys.items()]
            columns += [] if keys else [(name, raw)]
            taken.update(map(plain, keys))
        return self._without_drift(columns)

    def _without_drift(self, columns: list[tuple[str, RawColumn]]) -> list[tuple[str, RawColumn]]:
        """`itemId` on some lines and `item_ID` on the others are one column."""
        alike = defaultdict(list)
        for name, raw in columns:
            alike[re.sub(r"[-_ ]", "", name.casefold())].append((name, raw))
        for group in (group for group in alike.values() if len(group) > 1):
            texts = ", ".join(raw.text for _, raw in group)
            if not self.has(f"if(list_count([{texts}]) > 1, 1, NULL)"):
                group[:] = [(group[0][0], RawColumn(f"coalesce({texts})"))]
        return [column for group in alike.values() for column in group]

    def _keys(self, raw: RawColumn, starts: set[str | None]) -> dict[str, RawColumn]:
        """A column for each key of a JSON object, or an array for each key of a list of them."""
        if '[{"' in starts:
            records = f"try(json_extract({raw.text}, '$[*]'))"
        elif any(str(start).startswith('{"') for start in starts):
            records = f"[{raw.text}]"
        else:
            return {}
        keys = f"""SELECT DISTINCT unnest(try(json_keys(record)))
            FROM (SELECT unnest({records}) AS record FROM {self.copy.rows}) ORDER BY 1"""
        found = sql.column(self.db, f"{keys} LIMIT {_MAX_KEYS + 1}")
        value = "json_text(try(json_extract({}, {})))".format
        return {
            key: RawColumn(
                f"list_transform({records}, lambda one: {value('one', pointer(key))})", "VARCHAR[]"
            )
            if '[{"' in starts
            else RawColumn(value(raw.text, pointer(key)))
            for key in (found if len(found) <= _MAX_KEYS else [])
        }

    @cached_property
    def _by_plain_name(self) -> dict[str, list[tuple[str, RawColumn]]]:
        index = defaultdict(list)
        for name, raw in self.columns:
            index[plain(name)].append((name, raw))
        return {plain(name): [(name, raw)] for name, raw in self.own} | index

    def named(self, *names: str) -> RawColumn | None:
        """The column with the first of these names that the file has, in any case or spacing."""
        for name in names:
            alike = self._by_plain_name.get(plain(name), [])
            found = [(own, raw) for own, raw in alike if own == name] or alike
            if len(found) > 1:
                both = " and ".join(repr(own) for own, _ in found)
                raise EvalgenError(f"it has {len(found)} columns called {both}. Keep one.")
            if found and not (self.is_sparse and not self.has(found[0][1].text)):
                return found[0][1]
        return None

    def find(self, column: str) -> RawColumn | None:
        if column in USUAL_NAMES:
            return self.named(*self.settings.names_of(column))
        return None if column.startswith("_") else self.named(column)

    def has(self, value: str) -> bool:
        return sql.has_values(self.db, self.rows, value)

    def has_amounts(self, raw: RawColumn) -> bool:
        """Whether a column holds numbers, and some that are not 0."""
        number = f"coalesce(point_number({raw.text}), comma_number({raw.text}))"
        unreadable = self.sample(f"{number} IS NULL AND NOT coalesce(is_missing({raw.text}), true)")
        return 100 * sum(unreadable) <= len(unreadable) and self.has(f"nullif({number}, 0)")

    def sample(self, expression: str) -> list[Any]:
        """The values of an expression in the first well-formed rows."""
        first = f"FROM {self.rows} WHERE _fault IS NULL LIMIT 2000"
        return sql.column(self.db, f"SELECT {expression} FROM ({first})")
