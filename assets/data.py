"""From logs to datasets."""

from assets.steps import Figures, checks, step
from evalgen.datasets.health import CHECK_NAMES
from evalgen.progress import say
from evalgen.releases.night import Night
from evalgen.schema.evidence import Check


@step()
def warehouse(night: Night) -> Figures:
    """Every sound list of the logs, in DuckDB."""
    night.ingest()
    totals = night.warehouse.totals().model_dump(mode="json")
    return {"id": night.warehouse.version, "refused_files": night.refused_files, **totals}


@step(warehouse)
def data_health(night: Night) -> Figures:
    """Each day against the days before it. Broken days are kept out of training."""
    for check in night.health.checks:
        if not check.passed:
            say(f"Warning: {check.detail}")
    return {"days": len(night.health.days), "broken_days": list(map(str, night.health.broken_days))}


@checks(data_health, list(CHECK_NAMES))
def health_checks(night: Night) -> list[Check]:
    """A day that fails is kept out of training and of A/B results. The night goes on."""
    return night.health.checks


@step(data_health)
def ab_results(night: Night) -> Figures:
    """The gains that past A/B tests measured, and the live gain over the standing holdout."""
    found, live = night.history.findings, night.live_gain
    return {
        "id": night.history.folder.name,
        "arms": [arm.model_dump() for arm in found.results.arms],
        "left_out": found.left_out,
        "live_gain": str(live) if live else None,
    }


@step(ab_results)
def list_datasets(night: Night) -> Figures:
    """The training window as Parquet shards of whole lists: train, tune and gate."""
    return {"id": night.dataset.folder.name, **night.dataset.split.model_dump(mode="json")}
