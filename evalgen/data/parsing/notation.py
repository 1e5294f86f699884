"""How a file writes numbers and dates. Its own values decide; what they leave open is refused."""

from evalgen.data import sql
from evalgen.data.parsing.table import Cell
from evalgen.errors import EvalgenError
from evalgen.settings.logs import LogSettings

_NAMED_MONTHS = [
    pattern.replace("M", month)
    for pattern in ("%d M %y", "M %d %y", "%d M %Y", "M %d %Y", "%Y M %d")
    for month in ("%b", "%B")
]
_ORDERS = {
    "day": ["%d %m %y", "%d %m %Y"], "month": ["%m %d %y", "%m %d %Y"], "year": ["%y %m %d"],
}  # fmt: skip
_NUMERIC_DATE = r"^(?:[A-Za-z]+,? )?\d\d?[-/. ]+\d\d?[-/. ]+\d\d"


def read_notation(
    db: sql.Database, source: str, cells: dict[str, Cell], kinds: dict[str, str], logs: LogSettings
) -> dict[str, str]:
    """SQL that reads each column of numbers or times. Plainly written ones get a bare cast."""
    read, plain = {}, {}
    for column, cell in cells.items():
        if kinds[column] in ("position", "click", "number"):
            if cell.is_number or cell.type == "BOOLEAN":
                read[column] = f"{cell.sql}::DOUBLE"
            else:
                read[column] = f"try_cast({cell.text} AS DOUBLE)"
                plain[column] = "false" if logs.decimal == "," else f"{read[column]} IS NOT NULL"
        elif kinds[column] == "timestamp":
            if cell.type.startswith(("TIMESTAMP", "DATE")) and not cell.is_list:
                read[column] = f"in_utc({cell.sql})"
            else:
                read[column] = f"plain_time({cell.text})"
                plain[column] = "false" if logs.timestamp_format else f"is_plain_time({cell.text})"
    if not plain:
        return read
    tests = (f"bool_or({cells[c].text} IS NOT NULL AND NOT {plain[c]})" for c in plain)
    found = sql.one(db, f"SELECT [{', '.join(tests)}] FROM {source}")
    odd = {
        column: cells[column].text for column, is_odd in zip(plain, found, strict=True) if is_odd
    }
    if time := odd.pop("timestamp", None):
        read["timestamp"] = f"read_time({time}, {_date_formats(db, source, time, logs)})"
        if pattern := logs.timestamp_format:
            given = f"in_utc(try_strptime({time}, {sql.text(pattern)}))"
            read["timestamp"] = f"coalesce({given}, {read['timestamp']})"
    read |= {column: f"point_number({value})" for column, value in odd.items()}
    # Beside decimal commas, even a column of 1.234 is not what it seems.
    texts = {column: cells[column].text for column in plain if odd and column != "timestamp"}
    return read | {c: f"comma_number({texts[c]})" for c in _decimal_commas(db, source, texts, logs)}


def _decimal_commas(
    db: sql.Database, source: str, numbers: dict[str, str], settings: LogSettings
) -> set[str]:
    """Which of these columns of text have a comma as their decimal mark."""
    commas = " OR ".join(f"contains({value}, ',')" for value in numbers.values())
    if not numbers or (
        settings.decimal != ","
        and not sql.one(db, f"SELECT 1 FROM {source} WHERE {commas} LIMIT 1")
    ):
        return set()
    votes, doubts = {}, {}
    for column, value in numbers.items():
        [(votes[column], doubts[column])] = db.execute(f"""
            SELECT coalesce(sum(comma::INT - point::INT), 0),
                min((_line, number)) FILTER (comma AND point AND contains(number, ','))
            FROM (SELECT _line, bare_number({value}) AS number,
                    fits_decimal_comma(number) AS comma, fits_decimal_point(number) AS point
                FROM {source})""").fetchall()
    elsewhere = {",": 1, ".": -1, None: sum(votes.values())}[settings.decimal]
    for column, doubt in doubts.items():
        if doubt and not votes[column] and not elsewhere:
            raise EvalgenError(
                f"{column} is {doubt[1]!r} on line {doubt[0]}, and no value shows whether that "
                'comma is a decimal mark. Set logs.decimal to "," or "." (for `init`, --decimal).'
            )
    return {column for column in numbers if (votes[column] or elsewhere) > 0}


def _date_formats(db: sql.Database, source: str, value: str, settings: LogSettings) -> list[str]:
    """The strptime formats of the column's `date_words`."""
    unambiguous = [*_NAMED_MONTHS, "%Y %m %d"]
    dates = f"FROM (SELECT _line, {value} AS date FROM {source}) "
    dates += f"WHERE regexp_matches(date, {sql.text(_NUMERIC_DATE)})"
    if settings.timestamp_format or not sql.one(db, f"SELECT 1 {dates} LIMIT 1"):
        return unambiguous
    [(line, example)] = db.execute(f"SELECT _line, date {dates} ORDER BY _line LIMIT 1").fetchall()
    words = f"(SELECT DISTINCT date_words(date) AS words {dates})"
    readings = {
        order: db.execute(f"""
            SELECT words, try_strptime(words, {_ORDERS[order]}) AS day FROM {words}
            WHERE day IS NOT NULL ORDER BY words""").fetchall()
        for order in _possible_orders(example)
    }
    best = max(readings, key=lambda order: len(readings[order]))
    rivals = [days for days in readings.values() if len(days) == len(readings[best])]
    if any(days != readings[best] for days in rivals):
        raise EvalgenError(
            f"the timestamp column holds {example!r} on line {line}, and no date shows whether the "
            "day or the month comes first. Give its format, such as '%d/%m/%Y %H:%M', in the "
            "setting logs.timestamp_format (for `init`, with --timestamp-format)."
        )
    return [*_ORDERS[best], *unambiguous]


def _possible_orders(example: str) -> list[str]:
    """Only dashed dates are written with a short year first."""
    return ["day", "month", "year"] if example[2] == "-" else ["day", "month"]
