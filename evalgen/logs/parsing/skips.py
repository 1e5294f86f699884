"""Lines that hold no data. They are counted, and are neither loaded nor broken."""

from evalgen.logs import sql
from evalgen.logs.parsing.schema import Target
from evalgen.logs.parsing.table import RawTable

NO_ITEMS = "the list is empty"

_TOTAL = (
    r"(?i)((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt\w*|итого|合計|合计|总计):?"
)


def skipped_lines(table: RawTable, target: Target) -> str:
    """A query of `_line` and `reason`, for the lines in `suspects(_line, fault, is_keyless)`."""
    cells = ", ".join(raw.text for _, raw in table.own[:100])
    first_line = f"_line = (SELECT min(_line) FROM {table.rows})"
    has_digits = rf"regexp_matches(replace(concat_ws(' ', {cells}), '0/1', ''), '\d')"
    reasons = {
        "rows of totals": f"regexp_full_match(coalesce({cells}), {sql.text(_TOTAL)})",
        "rows of units": f"{first_line} AND fault NOT NULL AND _fault IS NULL AND NOT {has_digits}",
        "rows that show no item": f"fault = '{NO_ITEMS}'",
    }
    if target == "clicks":
        reasons["clicks that name no list"] = "is_keyless AND _fault IS NULL"
    cases = " ".join(f"WHEN {condition} THEN '{reason}'" for reason, condition in reasons.items())
    return f"""
        SELECT _line, CASE {cases} END AS reason
        FROM {table.rows} JOIN suspects USING (_line) WHERE reason IS NOT NULL"""
