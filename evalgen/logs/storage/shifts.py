"""Works out which logs count positions from 0, so that all of them can count from 1."""

from evalgen.logs import sql


def note_lowest(db: sql.Database, file: int) -> None:
    """The service counts from 1, which says nothing of how the user's own logs count."""
    db.execute(f"""
        INSERT INTO lowest SELECT _file, _surface, min(position), min(_incoming) FROM logged
        WHERE _file = {file} AND _fault IS NULL AND _traffic IS NULL GROUP BY ALL""")


def update_shifts(db: sql.Database, changed_file: int) -> None:
    """Bring `shifts` up to date, and add the older lists that this moves to the table `touched`."""
    db.execute(f"""
        CREATE TEMP TABLE due AS
        SELECT _file, _surface,
            {_shift("position")} AS _shift, {_shift("_incoming")} AS _incoming_shift
        FROM lowest
        WINDOW alike AS (PARTITION BY _surface) QUALIFY _shift + _incoming_shift > 0""")
    differing = "(FROM due EXCEPT FROM shifts) UNION (FROM shifts EXCEPT FROM due)"
    if files := tuple(sql.column(db, f"SELECT DISTINCT _file FROM ({differing})")):
        db.execute(f"""
            DELETE FROM shifts WHERE _file IN {files};
            INSERT INTO shifts FROM due WHERE _file IN {files}""")
    if older := tuple(file for file in files if file != changed_file):
        moved = f"SELECT DISTINCT list_id FROM logged WHERE _file IN {older}"
        db.execute(f"INSERT INTO touched {moved}")
    db.execute("DROP TABLE due")


def _shift(lowest: str) -> str:
    """A file with neither a 0 nor a 1, such as one of second pages, follows most other files."""
    usual = f"count_if({lowest} = 0) OVER alike > count_if({lowest} = 1) OVER alike"
    return f"coalesce(if({lowest} > 1, {usual}, {lowest} = 0), false)::TINYINT"
