"""What the tables of items and users say, as of each list's time."""

from evalgen.logs import sql
from evalgen.logs.parsing.schema import Schema


def with_facts(db: sql.Database, rows: str, schema: Schema) -> str:
    for table, key, features in (
        ("item_facts", "item_id", schema.item),
        ("user_facts", "user_id", schema.context),
    ):
        if not sql.has_values(db, table, key):
            continue
        known = [name for name in features if sql.has_values(db, table, sql.name(name))]
        if known:
            rows = _joined(db, rows, table, key, known)
    return rows


def _joined(db: sql.Database, rows: str, table: str, key: str, known: list[str]) -> str:
    """Each feature as it stood when the list was shown. Of equal times, the later file wins.

    A row's own value stands, unless the service filled it in from an older release's catalogue.
    """
    features = {sql.name(name): sql.text(name) for name in known}
    latest = ", ".join(f"max_by({name}, (_file, {name})) AS {name}" for name in features)
    facts = f"""(
        SELECT {key}, coalesce(timestamp, '-infinity') AS _since, {latest}
        FROM {table} WHERE _fault IS NULL GROUP BY 1, 2)"""
    join = f"LEFT JOIN {facts} f ON r.{key} = f.{key}"
    if sql.has_values(db, table, "timestamp"):
        carried = ", ".join(
            f"last_value({name} IGNORE NULLS) OVER w AS {name}" for name in features
        )
        join = f"""ASOF LEFT JOIN (
            SELECT {key}, _since, {carried} FROM {facts}
            WINDOW w AS (PARTITION BY {key} ORDER BY _since)) f
            ON r.{key} = f.{key} AND coalesce(r.timestamp, '9999-01-01') >= f._since"""
    filled = ", ".join(
        f"""if(list_contains(r._filled, {text}),
            coalesce(f.{name}, r.{name}), coalesce(r.{name}, f.{name})) AS {name}"""
        for name, text in features.items()
    )
    return f"(SELECT r.* REPLACE ({filled}) FROM {rows} r {join})"
