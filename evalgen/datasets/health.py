"""The health of the logs: which lists are fit to train on, and the verdict of each check."""

import json
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from evalgen.datasets.changes import LASTING_DAYS, find_changes
from evalgen.datasets.checks import (
    AGAINST_USUAL,
    HEAVY_USERS,
    HELD_BACK,
    MATCHED,
    OWN,
    UNCLICKED,
    Violation,
    built_in_bounds,
)
from evalgen.datasets.daily import CHANCE, daily_table, is_weekend, without_users
from evalgen.datasets.heavy_users import HeavyUsers, find_heavy_users
from evalgen.datasets.outages import days_without_lists, periods_without_clicks
from evalgen.datasets.selection import CLICKED_ONLY, find_selection_bias
from evalgen.datasets.splits import first_day, healthy_lists, in_window, usable_lists
from evalgen.logs import sql
from evalgen.logs.accounts import Accounts
from evalgen.logs.sql import Database
from evalgen.logs.storage.waiting import WAITING, why_set_aside
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project
from evalgen.schema.evidence import Check, Day, Health, Period
from evalgen.settings import Settings
from evalgen.store import remember, write_atomically

EXPECTATIONS_FILE = "expectations.json"
CHECK_NAMES = (*AGAINST_USUAL, UNCLICKED, HEAVY_USERS, HELD_BACK, MATCHED, OWN)


class HealthReport(BaseModel):
    health: Health
    days_csv: str
    suite_json: str | None
    """None when there was nothing to validate."""


def judged_by(project: Project) -> object:
    """The settings and expectations that the checks read."""
    settings, own = project.settings, project.root / EXPECTATIONS_FILE
    nightly = settings.nightly.model_dump(
        include={"trusted_days", "trusted_features", "stale_logs_days"}
    )
    expectations = own.exists() and own.read_bytes().hex()
    return settings.features, nightly, settings.training.window_days, expectations


def stored_health(project: Project, warehouse: Warehouse) -> Health:
    """Worked out again only when the logs, settings, expectations or date could change it."""
    settings, db, today = project.settings, warehouse.db, datetime.now(UTC).date()
    file = project.root / EXPECTATIONS_FILE
    own_file = file if file.exists() else None
    accounts = Accounts.of(warehouse)
    report = remember(
        project.state / "health",
        (warehouse.version, accounts, today, judged_by(project)),
        HealthReport,
        lambda: check_health(db, settings, today, own_file, accounts),
    )
    _publish(project.reports / "health" / "days.csv", report.days_csv)
    _publish(project.reports / "health" / "suite.json", report.suite_json)
    return report.health


def check_health(
    db: Database,
    settings: Settings,
    today: date,
    own_file: Path | None = None,
    accounts: Accounts | None = None,
) -> HealthReport:
    """Each check after the daily ones looks at the lists that those before it have left."""
    window = settings.training.window_days
    bias = find_selection_bias(db, window)
    days = daily_table(db, settings.features, today, bias.days)
    # A bot must not have the days broken on which it was busy, and so hide behind them.
    if bots := find_heavy_users(
        db, in_window(_judged(days, []), window), settings.features
    ).notable:
        days = daily_table(db, settings.features, today, bias.days, bots)
    suite_json, failures = _validate(days, settings, own_file)
    if not bias.trained_on:
        failures += [Violation(day, UNCLICKED, "only lists with a click") for day in bias.days]
    failures = _untrusted(failures, settings)
    start = first_day(_judged(days, failures), window)
    failures += _untrusted(_changed_features(db, settings, start, today), settings)
    failures += _lost_clicks(db, _judged(days, failures), settings, bots)
    failures.sort(key=lambda failure: (failure.day or date.max, failure.check, failure.text))
    health, gaps = _judged(days, failures), _gaps(days, settings, start, today)
    users = find_heavy_users(db, in_window(health, window), settings.features)
    totals = "SELECT count(*), coalesce(sum(clicks), 0)::BIGINT FROM lists"
    [(lists, clicks)] = db.sql(totals).fetchall()
    unfit = _mostly_unmatched(accounts, clicks) if accounts else None
    findings = {
        "volume": list(map(_of_gap, gaps)),
        UNCLICKED: [f"It seems that {CLICKED_ONLY}."] * bias.trained_on,
        HEAVY_USERS: _of_users(users, bots),
        HELD_BACK: _overdue(db, settings, start, today) + why_set_aside(db),
        MATCHED: [unfit] if unfit else [],
    }
    if_passed = _if_passed(days, own_file, users)
    missing = [Day(day=d, lists=0, clicks_per_list=0, faults=["no lists"]) for g in gaps for d in g]
    health = Health(
        lists=lists,
        clicks=clicks,
        days=sorted(health.days + missing, key=lambda day: day.day),
        checks=[_verdict(n, failures, findings.get(n, []), if_passed[n]) for n in CHECK_NAMES],
        clicked_only=bias.trained_on,
        broken_periods=health.broken_periods,
        user_cap=users.cap,
        unfit=unfit,
    )
    health = health.model_copy(update={"unused": _unused(db, health, window)})
    return HealthReport(health=health, days_csv=days.write_csv(), suite_json=suite_json)


def _validate(
    days: pl.DataFrame, settings: Settings, own_file: Path | None
) -> tuple[str | None, list[Violation]]:
    if days.is_empty() and own_file is None:
        return None, []
    from evalgen.datasets.suite import validate  # slow to import

    suite, failures = validate(days, built_in_bounds(settings.features), own_file)
    return json.dumps(suite, indent=2) + "\n", failures


def _untrusted(failures: list[Violation], settings: Settings) -> list[Violation]:
    return [failure for failure in failures if failure.day not in settings.nightly.trusted_days]


def _judged(days: pl.DataFrame, failures: list[Violation]) -> Health:
    """Just enough to say which lists the `failures` keep out."""
    of_days = [failure for failure in failures if not failure.period]
    judged = [
        Day(**row, faults=[failure.text for failure in of_days if failure.day == row["day"]])
        for row in days.select("day", "lists", "clicks_per_list").iter_rows(named=True)
    ]
    periods = [failure.period for failure in failures if failure.period]
    return Health(
        lists=0, clicks=0, days=judged, checks=[], clicked_only=False, broken_periods=periods
    )


def _changed_features(
    db: Database, settings: Settings, start: date, today: date
) -> list[Violation]:
    """A day is broken if all its lists are from the source that changed."""
    trusted = {*settings.nightly.trusted_features, "surface"}  # Each source may have its own.
    context, item = (
        {name: kind for name, kind in kinds.items() if name not in trusted}
        for kinds in (settings.features.context, settings.features.item)
    )
    since = start - timedelta(min(LASTING_DAYS, (start - date.min).days))  # the window may recede
    changes = find_changes(db, context, item, since, today + timedelta(1))
    by_day = f'SELECT "timestamp"::DATE, list(DISTINCT served) FROM {_sourced("lists")} GROUP BY 1'
    sources = dict(db.sql(by_day).fetchall()) if changes else {}
    violations = []
    for day, served, text in changes:
        midnight = datetime.combine(day, time())
        period = Period(served=served, start=midnight, end=midnight + timedelta(1))
        is_whole = sources.get(day) == [served]
        violations.append(Violation(day, "feature_values", text, None if is_whole else period))
    return violations


def _lost_clicks(
    db: Database, health: Health, settings: Settings, bots: Collection[str]
) -> list[Violation]:
    people = without_users(in_window(health, settings.training.window_days), bots)
    trusted = ", ".join(f"DATE '{day}'" for day in settings.nightly.trusted_days)
    lists = f"""(FROM {_sourced(people)}
        WHERE NOT coalesce("timestamp"::DATE IN ({trusted or "NULL"}), false))"""
    return [
        Violation(
            period.start.date(),
            "click_rate",
            f"no {'feedback' if period.served else 'clicks'} from {period.start:%H:%M} until "
            f"{period.end:%Y-%m-%d %H:%M} UTC",
            period,
        )
        for period in periods_without_clicks(db, lists)
    ]


def _sourced(lists: str) -> str:
    served = "list_id IN (SELECT list_id FROM ledger WHERE needs_feedback)"
    return f"(SELECT *, {served} AS served FROM {lists})"


def _gaps(days: pl.DataFrame, settings: Settings, start: date, today: date) -> list[list[date]]:
    """In the window. Logs that ended over a window ago are an archive, with no more to come."""
    lists = dict(days.select("day", "lists").iter_rows())
    age = (today - max(lists, default=today)).days
    overdue = settings.nightly.stale_logs_days < age <= settings.training.window_days
    gaps = days_without_lists(lists, until=today if overdue else None)
    return [gap for gap in gaps if gap[0] >= start and {*gap} - {*settings.nightly.trusted_days}]


def _of_gap(days: list[date]) -> str:
    span = f"from {days[0]} to {days[-1]}" if len(days) > 1 else f"on {days[0]}"
    return f"There are no lists {span}: their logs, or their clicks, have not arrived."


def _of_users(users: HeavyUsers, bots: dict[str, float]) -> list[str]:
    """The `bots` were looked for on all days. One may have come only on those that are broken."""
    kept = f" Only {users.cap.lists:,} of those lists are trained on." if users.cap else ""
    return [
        f"User {user!r} has {share:.0%} of the lists and does not click as others do, so may be a "
        f"bot.{kept * (user in users.notable)}"
        for user, share in (bots | users.notable).items()
    ]


def _overdue(db: Database, settings: Settings, start: date, today: date) -> list[str]:
    """Days in the window on which most lists are still without their clicks."""
    [(lists, first, last)] = db.sql(f"""
        SELECT coalesce(sum(lists), 0), min(day), max(day) FROM (
            SELECT "timestamp"::DATE AS day, count_if(waits) AS lists
            FROM (SELECT "timestamp", true AS waits FROM {WAITING}
                UNION ALL SELECT "timestamp", false FROM lists)
            WHERE day >= DATE '{start}'
                AND DATE '{today}' - day > {settings.nightly.stale_logs_days}
            GROUP BY day HAVING avg(waits::INT) > 2 / 3)""").fetchall()
    sentence = f"No clicks have arrived for {lists:,} lists from {first} to {last}, so they wait."
    return [sentence] * (lists > CHANCE**2)


def _mostly_unmatched(accounts: Accounts, clicks: int) -> str | None:
    """`clicks` did arrive. A stray `/feedback` must not hold a log whose rows have their clicks."""
    if not accounts.clicks_mostly_unmatched or accounts.unmatched_clicks <= clicks:
        return None
    return (
        f"{accounts.of_clicks()} Training would take their lists for unclicked. Make the ids in "
        "both logs agree, add the missing lists, or withdraw those clicks."
    )


def _unused(db: Database, health: Health, window_days: int) -> dict[str, int]:
    """Each step leaves out some of the lists that the one before it has left."""
    cap = health.user_cap.lists if health.user_cap else 0
    early = f"from before {first_day(health, window_days)} (training.window_days = {window_days})"
    steps = {
        "set aside as dated in the future": f"(FROM lists UNION ALL BY NAME {WAITING})",
        "waiting for their clicks": "lists",
        "of broken days or hours": healthy_lists(health),
        early: in_window(health, window_days),
        f"of users who have more than {cap:,}": usable_lists(health, window_days),
    }
    left = sql.one(db, "SELECT count(*) FROM ledger WHERE waiting") + health.lists
    unused = {}
    for why, lists in steps.items():
        before, left = left, sql.one(db, f"SELECT count(*) FROM {lists}")
        if left < before:
            unused[why] = before - left
    return dict(sorted(unused.items(), key=lambda reason: -reason[1]))


def _if_passed(days: pl.DataFrame, own_file: Path | None, users: HeavyUsers) -> dict[str, str]:
    """What each check says when nothing failed it."""
    too_few = dict.fromkeys(AGAINST_USUAL, "Too few dated days to compare.")
    own = "Every expectation is met." if own_file else f"The project has no {EXPECTATIONS_FILE}."
    compared = AGAINST_USUAL if sum(not is_weekend(day) for day in days["day"]) >= 3 else too_few
    shared = (
        f" The id {name!r} is taken to be shared by many people, as it clicks as others do."
        for name in (users.cap.shared_ids if users.cap else [])
    )
    return compared | {
        UNCLICKED: "No sign of filtering.",
        HEAVY_USERS: f"No user outweighs the others.{''.join(shared)}",
        HELD_BACK: "No list is misdated, and no day's clicks are overdue.",
        MATCHED: "Most clicks match a shown item.",
        OWN: own,
    }


def _verdict(name: str, failures: list[Violation], findings: list[str], if_passed: str) -> Check:
    of_days = [f"{f.day}: {f.text}" for f in failures if f.check == name and f.day]
    of_table = [f.text for f in failures if f.check == name and not f.day]
    sentences = [*findings]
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
