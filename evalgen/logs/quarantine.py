"""What the warehouse has set aside, and why."""

import polars as pl

from evalgen.logs import sql
from evalgen.logs.formats.json_lines import LINE, PART
from evalgen.logs.parsing.table import REASON_COLUMN
from evalgen.logs.warehouse import Warehouse

_FAULTS = """(
    SELECT _file, _line, list_id, reason FROM faults
    UNION SELECT _file, _line, list_id, _fault FROM clicks WHERE _fault IS NOT NULL
    UNION SELECT _file, _line, list_id, _fault FROM events WHERE _fault IS NOT NULL
    UNION SELECT _file, _line, NULL, _fault FROM item_facts WHERE _fault IS NOT NULL
    UNION SELECT _file, _line, NULL, _fault FROM user_facts WHERE _fault IS NOT NULL)"""


def faults(warehouse: Warehouse) -> pl.DataFrame:
    """The file, line, list_id and reason of each broken or contradictory row."""
    found: pl.DataFrame = warehouse.db.sql(f"""
        SELECT path AS file, {LINE} AS line, list_id, reason
        FROM {_FAULTS} JOIN kept.files ON id = _file AND part = {PART} ORDER BY ALL""").pl()
    return found


def quarantined_rows(warehouse: Warehouse) -> pl.DataFrame:
    """Every line that is set aside, as its file had it, after columns that say where and why."""
    db = warehouse.db
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE set_aside AS
        SELECT _file, _line, coalesce(min(reason), 'another row of the list is broken') AS reason
        FROM (SELECT _file, _line, reason FROM {_FAULTS}
            UNION ALL SELECT _file, _line, NULL FROM logged SEMI JOIN faults USING (list_id))
        GROUP BY ALL""")
    parts = [pl.DataFrame(schema={REASON_COLUMN: pl.String})]
    for file in sql.column(db, "SELECT DISTINCT _file FROM set_aside ORDER BY 1"):
        with warehouse.copies.reading(file) as table:
            own = {name: raw.text for name, raw in table.own if not name.startswith("quarantine_")}
            rows = db.sql(f"""
                SELECT reason, path, {LINE}, to_json(_fields)::VARCHAR, {", ".join(own.values())}
                FROM {table.copy.rows} JOIN set_aside USING (_line)
                JOIN kept.files ON id = _file AND part = {PART}
                WHERE _file = {file} ORDER BY _line""").pl()
        rows.columns = [
            REASON_COLUMN,
            "quarantine_file",
            "quarantine_line",
            "quarantine_fields",
            *own,
        ]
        parts.append(rows)
    return pl.concat(parts, how="diagonal")
