"""The steps from log files to datasets. Each is a function from artifacts to an artifact."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalgen.datasets.health import stored_health
from evalgen.datasets.shards import Dataset
from evalgen.evaluation.history import History
from evalgen.evaluation.live import live_gain
from evalgen.logs import sql
from evalgen.logs.leaks import refuse_leaks
from evalgen.logs.sources import find_logs
from evalgen.logs.storage.index import INDEX_FILE
from evalgen.logs.warehouse import Warehouse
from evalgen.progress import say
from evalgen.project import SETTINGS_FILE, Project
from evalgen.releases.artifacts import ABHistory, DataHealth, IngestedLogs, ListDatasets
from evalgen.releases.lineage import WAREHOUSE, OutOfDate
from evalgen.releases.record import Record, now
from evalgen.releases.trials import set_aside
from evalgen.releases.watch import watch
from evalgen.store import derive_latest, fingerprint, keep_only


def ingest(project: Project) -> IngestedLogs:
    with Warehouse.open(project) as warehouse:
        files, _ = sources_of(project)  # A file that changes from here on is new the next time.
        refused = warehouse.ingest().refused
        if ruling := watch(project, warehouse.db).ruling:
            say(ruling.reason)
        return IngestedLogs(
            id=warehouse.version,
            read_at=now(),
            sources=(files, _index_of(project)),
            totals=warehouse.totals(),
            refused=refused,
            uses_feedback=_uses_feedback(warehouse.db),
        )


def sources_of(project: Project) -> tuple[str, str]:
    """Cheap names for the files that an ingest would read, and for what the warehouse keeps.

    The service's files grow all the time, so they count only when one is added.
    """
    listing = find_logs([project.logs, *project.settings.logs.paths], project.root)
    files = [
        (file.name, None if file.path.parent.name == "served" else file.stamp)
        for file in listing.files
    ]
    return fingerprint(files, [*listing.failed], _stamp(project.root / SETTINGS_FILE)), _index_of(
        project
    )


def check_days(project: Project, logs: IngestedLogs) -> DataHealth:
    with _opened(project, logs) as warehouse:
        health = stored_health(project, warehouse)
    return DataHealth(id=fingerprint(health), health=health)


def analyse_tests(project: Project, logs: IngestedLogs, days: DataHealth) -> ABHistory:
    record = Record.read(project)
    with _opened(project, logs) as warehouse:
        folder = keep_only(History.build(project, warehouse, days.health, set_aside(record)).folder)
        drawn = record.holdout_since(project.settings.serving.holdout)
        live = live_gain(warehouse.db, project.settings, record.resumed, record.withdrawn, drawn)
    losses = live.clear_losses if live else []
    return ABHistory(id=fingerprint(folder.name, losses), folder=folder, live_gain=live)


def split_lists(
    project: Project, logs: IngestedLogs, days: DataHealth, tests: ABHistory
) -> ListDatasets:
    settings = project.settings
    with _opened(project, logs) as warehouse:
        derive_latest(
            project.state / "leak_checks",
            (logs.id, settings.features, settings.logs.known_before_click),
            lambda _: refuse_leaks(warehouse, settings.features),
        )
        dataset = Dataset.build(project, warehouse, days.health, tests.history.findings.groups)
    folder = keep_only(dataset.folder)
    return ListDatasets(id=folder.name, folder=folder)


@contextmanager
def _opened(project: Project, logs: IngestedLogs) -> Iterator[Warehouse]:
    with Warehouse.open(project) as warehouse:
        if warehouse.version != logs.id:
            raise OutOfDate(WAREHOUSE, "has since been changed by a command or by new settings")
        yield warehouse


def _uses_feedback(db: sql.Database) -> bool:
    """Whether `/feedback` brought 1% of the last week's clicks. A trial click does not."""
    share = """SELECT sum(clicks) FILTER (needs_feedback) / sum(clicks) FROM ledger
        WHERE "timestamp" > (SELECT max("timestamp") FROM lists) - INTERVAL 7 DAY"""
    return bool((sql.one(db, share) or 0) >= 0.01)


def _index_of(project: Project) -> str:
    return fingerprint(_stamp(project.state / "warehouse" / INDEX_FILE))


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns
