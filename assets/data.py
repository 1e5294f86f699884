"""From logs to datasets."""

from assets.steps import Made, checks, step
from evalgen.datasets.health import CHECK_NAMES
from evalgen.progress import say
from evalgen.releases import data_steps
from evalgen.releases.artifacts import ABHistory, DataHealth, IngestedLogs, ListDatasets
from evalgen.releases.runs import Run
from evalgen.schema.evidence import Check


@step
def warehouse(run: Run) -> Made[IngestedLogs]:
    """Reads the new and changed log files into DuckDB, which holds every sound list."""
    logs = data_steps.ingest(run.project)
    return logs, {"refused_files": logs.refused, **logs.totals.model_dump(mode="json")}


@checks(warehouse, ["files_read"])
def warehouse_checks(run: Run, logs: IngestedLogs) -> list[Check]:
    """Fails while a log file is refused. Mend it, or set it aside with `evalgen withdraw`."""
    return [logs.files_read]


@step
def data_health(run: Run, warehouse: IngestedLogs) -> Made[DataHealth]:
    """Checks each day against the days before it. Broken days are kept out of training."""
    days = data_steps.check_days(run.project, warehouse)
    for check in days.health.checks:
        if not check.passed:
            say(f"Warning: {check.detail}")
    broken = list(map(str, days.health.broken_days))
    return days, {"days": len(days.health.days), "broken_days": broken}


@checks(data_health, CHECK_NAMES)
def health_checks(run: Run, days: DataHealth) -> list[Check]:
    """A day that fails is kept out of training. The night goes on."""
    return days.health.checks


@step
def ab_results(run: Run, warehouse: IngestedLogs, data_health: DataHealth) -> Made[ABHistory]:
    """Works out the gains of past A/B tests, and the live gain over the standing holdout."""
    tests = data_steps.analyse_tests(run.project, warehouse, data_health)
    found = tests.history.findings
    return tests, {
        "arms": [arm.model_dump() for arm in found.results.arms],
        "left_out": found.left_out,
        "live_gain": str(tests.live_gain) if tests.live_gain else None,
    }


@step
def list_datasets(
    run: Run, warehouse: IngestedLogs, data_health: DataHealth, ab_results: ABHistory
) -> Made[ListDatasets]:
    """Writes the training window as Parquet shards of whole lists: train, tune and gate."""
    lists = data_steps.split_lists(run.project, warehouse, data_health, ab_results)
    return lists, lists.dataset.split.model_dump(mode="json")
