"""The health of the logs: which days are broken, and the verdict of each check."""

import json
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from evalgen.datasets.checks import AGAINST_USUAL, OWN, UNCLICKED, Violation, built_in_bounds
from evalgen.datasets.daily import daily_table
from evalgen.datasets.selection import CLICKED_ONLY, find_selection_bias
from evalgen.logs import sql
from evalgen.logs.sql import Database
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.schema.evidence import Check, Day, Health
from evalgen.settings import Settings
from evalgen.store import remember, write_atomically

EXPECTATIONS_FILE = "expectations.json"
CHECK_NAMES = (*AGAINST_USUAL, UNCLICKED, OWN)


class HealthReport(BaseModel):
    health: Health
    days_csv: str
    suite_json: str | None
    """None when there was nothing to validate."""


def stored_health(project: Project, warehouse: Warehouse) -> Health:
    """Worked out again only when the logs, settings, expectations or date could change it."""
    settings, db, today = project.settings, warehouse.db, datetime.now(UTC).date()
    file = project.root / EXPECTATIONS_FILE
    own_file = file if file.exists() else None
    still_open = sql.one(db, 'SELECT max("timestamp")::DATE >= ? FROM lists', today)
    read = (settings.features, settings.nightly.trusted_days, settings.training.window_days)
    inputs = (warehouse.version, read, still_open and today, own_file and file.read_bytes().hex())
    report = remember(
        project.state / "health",
        inputs,
        HealthReport,
        lambda: check_health(db, settings, today, own_file),
    )
    _publish(project.reports / "health" / "days.csv", report.days_csv)
    _publish(project.reports / "health" / "suite.json", report.suite_json)
    return report.health


def check_health(
    db: Database, settings: Settings, today: date, own_file: Path | None = None
) -> HealthReport:
    bias = find_selection_bias(db, settings.training.window_days)
    days = daily_table(db, settings.features, today, bias.days)
    suite_json, failures = _validate(days, settings, own_file)
    if not bias.trained_on:
        failures += [Violation(day, UNCLICKED, "only lists with a click") for day in bias.days]
    failures = [f for f in failures if f.day not in settings.nightly.trusted_days]
    failures.sort(key=lambda failure: (failure.day or date.max, failure.check, failure.text))
    if_passed = _if_passed(len(days), own_file)
    checks = {name: _verdict(name, failures, if_passed[name]) for name in CHECK_NAMES}
    if bias.trained_on:
        detail = f"It seems that {CLICKED_ONLY}."
        checks[UNCLICKED] = Check(name=UNCLICKED, passed=False, detail=detail)
    totals = "SELECT count(*), coalesce(sum(clicks), 0)::BIGINT FROM lists"
    [(lists, clicks)] = db.sql(totals).fetchall()
    health = Health(
        lists=lists,
        clicks=clicks,
        days=_judged(days, failures),
        checks=list(checks.values()),
        clicked_only=bias.trained_on,
    )
    return HealthReport(health=health, days_csv=days.write_csv(), suite_json=suite_json)


def _validate(
    days: pl.DataFrame, settings: Settings, own_file: Path | None
) -> tuple[str | None, list[Violation]]:
    if days.is_empty() and own_file is None:
        return None, []
    from evalgen.datasets.suite import validate  # slow to import

    suite, failures = validate(days, built_in_bounds(settings.features), own_file)
    return json.dumps(suite, indent=2) + "\n", failures


def _judged(days: pl.DataFrame, failures: list[Violation]) -> list[Day]:
    return [
        Day(**row, faults=[failure.text for failure in failures if failure.day == row["day"]])
        for row in days.select("day", "lists", "clicks_per_list").iter_rows(named=True)
    ]


def _if_passed(days: int, own_file: Path | None) -> dict[str, str]:
    """What each check says when nothing failed it."""
    too_few = dict.fromkeys(AGAINST_USUAL, "Too few dated days to compare.")
    own = "Every expectation is met." if own_file else f"The project has no {EXPECTATIONS_FILE}."
    compared = AGAINST_USUAL if days >= 3 else too_few
    return compared | {UNCLICKED: "No sign of filtering.", OWN: own}


def _verdict(name: str, failures: list[Violation], if_passed: str) -> Check:
    of_days = [f"{f.day}: {f.text}" for f in failures if f.check == name and f.day]
    of_table = [f.text for f in failures if f.check == name and not f.day]
    sentences = []
    if of_days:
        earlier = f"; and {len(of_days) - 5} earlier" if len(of_days) > 5 else ""
        sentences.append(f"Kept out of training: {'; '.join(of_days[-5:])}{earlier}.")
    if of_table:
        sentences.append(f"Not met by the days as a whole: {'; '.join(of_table)}.")
    return Check(name=name, passed=not sentences, detail=" ".join(sentences) or if_passed)


def _publish(file: Path, text: str | None) -> None:
    if text is None:
        file.unlink(missing_ok=True)
    elif not file.exists() or file.read_bytes() != text.encode():
        write_atomically(file, text)
