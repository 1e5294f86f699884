"""How a file writes numbers and dates. Its own values decide; what they leave open is refused."""

from itertools import compress

import duckdb

from evalgen.errors import EvalgenError
from evalgen.logs import sql
from evalgen.logs.parsing.schema import COLUMN_TYPES
from evalgen.logs.parsing.table import RawColumn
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
    db: sql.Database,
    source: str,
    columns: dict[str, RawColumn],
    kinds: dict[str, str],
    logs: LogSettings,
) -> dict[str, str]:
    """SQL that reads each column of numbers or times."""
    numbers = {c: columns[c] for c in columns if COLUMN_TYPES[kinds[c]].parsed == "DOUBLE"}
    read = {c: f"{v.sql}::DOUBLE" for c, v in numbers.items() if v.is_number or v.type == "BOOLEAN"}
    texts = {column: raw.text for column, raw in numbers.items() if column not in read}
    read |= _numbers(db, source, texts, logs) if texts else {}
    if "timestamp" in columns:
        read["timestamp"] = _time(db, source, columns["timestamp"], logs)
    return read


def _numbers(
    db: sql.Database, source: str, texts: dict[str, str], logs: LogSettings
) -> dict[str, str]:
    """Columns of plainly written numbers get a bare cast, which is much the quickest."""
    read = {column: f"plain_number({text})" for column, text in texts.items()}
    misfits = (f"count({texts[column]}) > count({read[column]})" for column in texts)
    [found] = db.execute(f"SELECT {', '.join(misfits)} FROM {source}").fetchall()
    odd = {column: texts[column] for column in compress(texts, found)}
    has_comma = " OR ".join(f"contains(bare_number({text}), ',')" for text in odd.values())
    if logs.decimal != "," and not (odd and _any(db, source, has_comma)):
        return read | {column: f"point_number({text})" for column, text in odd.items()}
    commas = _decimal_commas(db, source, texts, logs)
    return {c: f"{'comma' if c in commas else 'point'}_number({texts[c]})" for c in texts}


def _time(db: sql.Database, source: str, raw: RawColumn, logs: LogSettings) -> str:
    if raw.type.startswith(("TIMESTAMP", "DATE")) and not raw.is_list:
        return f"in_utc({raw.sql})"
    text, pattern = raw.text, logs.timestamp_format
    if not pattern and not _any(db, source, f"NOT is_plain_time({text})"):
        return f"plain_time({text})"
    is_day = f"coalesce(try_cast({text} AS DOUBLE), 0) BETWEEN 36526 AND 73051"  # 2000 to 2100
    if sql.one(db, f"SELECT bool_and({is_day}) FROM {source} WHERE {text} IS NOT NULL"):
        raise EvalgenError(
            "the timestamp column holds a spreadsheet's day numbers. Format it as dates there, "
            "and export it again."
        )
    usual = f"read_time({text}, {_date_formats(db, source, text, logs)})"
    if not pattern:
        return usual
    try:
        sql.one(db, f"SELECT try_strptime('', {sql.text(pattern)})")
    except duckdb.Error as error:
        raise EvalgenError(f"logs.timestamp_format is not a strptime pattern ({error}).") from error
    return f"coalesce(in_utc(try_strptime({text}, {sql.text(pattern)})), {usual})"


def _any(db: sql.Database, source: str, condition: str) -> bool:
    return bool(sql.one(db, f"SELECT 1 FROM {source} WHERE {condition} LIMIT 1"))


def _decimal_commas(
    db: sql.Database, source: str, numbers: dict[str, str], settings: LogSettings
) -> set[str]:
    """The columns with a decimal comma, by their own values or else by the other columns'."""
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
