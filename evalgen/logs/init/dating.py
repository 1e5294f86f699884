"""Finds what dates the rows of a table of items or users."""

from evalgen.logs import sql
from evalgen.logs.init.reading import Samples
from evalgen.logs.names import TABLE_TIMES
from evalgen.logs.parsing.layouts import role_of, table_time
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.progress import say
from evalgen.settings.logs import LogSettings

_KEYS = {"items": "item_id", "users": "user_id"}


def table_times(samples: Samples, logs: LogSettings) -> list[str]:
    """The names to add to those of the timestamp, so that each list gets its own day's values."""
    lists = [table for file, table in samples.items() if role_of(file.name, logs) == "lists"]
    starts = [_time(table, raw, 0.05) or 0 for table in lists if (raw := table.find("timestamp"))]
    names = []
    for role, key in _KEYS.items() if starts else ():
        tables = {f.name: table for f, table in samples.items() if role_of(f.name, logs) == role}
        for name in TABLE_TIMES:
            dated = [(t, raw) for path, t in tables.items() if (raw := table_time(t, path, [name]))]
            if not any(table.has(raw.text) for table, raw in dated):
                continue
            # One version of each id, made after the lists, would leave them all without values.
            ends = (_time(table, raw, 0.95) or float("inf") for table, raw in dated)
            if _is_history(dated, key) or max(ends) <= min(starts):
                names.append(name)
                break
        else:
            if tables and not any(table.find("timestamp") for table in tables.values()):
                say(
                    f"The table of {role} holds no history, so all lists get its latest values. "
                    "If a column comes to date its versions, add that to logs.columns.timestamp."
                )
    return names


def _time(table: RawTable, raw: RawColumn, quantile: float) -> float | None:
    found: float | None = table.sample(f"quantile_disc(epoch({raw.plain_time}), {quantile})")[0]
    return found


def _is_history(dated: list[tuple[RawTable, RawColumn]], key: str) -> bool:
    """Whether any id has several times."""
    rows = " UNION ALL ".join(
        f"SELECT {identity.spelled} AS id, {time.text} AS time FROM {table.rows}"
        for table, time in dated
        if (identity := table.find(key) or table.named("id"))
    )
    several = f"SELECT 1 FROM ({rows}) GROUP BY id HAVING min(time) < max(time) LIMIT 1"
    return bool(rows and sql.one(dated[0][0].db, several))
