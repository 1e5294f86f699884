"""How a hold shows in Dagster, to which a held night is a success like any other."""

from collections.abc import Iterator

import dagster as dg

from assets.instance import tag_run
from evalgen.releases.lineage import WayOn
from evalgen.releases.promotion import Held

NOT_HELD = dg.AssetCheckKey(dg.AssetKey("live_release"), "not_held")
_LINKS: dict[WayOn, str] = {
    "release_unvalidated": "Release on offline checks alone",
    "resume": "Allow releases again",
    "rollback": "Go to another release",
}


def show_hold(
    context: dg.AssetExecutionContext, held: Held
) -> Iterator[dg.AssetObservation | dg.AssetCheckEvaluation]:
    """On the run, on the asset, and as the failed check of `live_release`, with the way on."""
    tag_run(context.instance, context.run.run_id, "held")
    context.log.warning(f"Held. {held}")
    reason = dg.MetadataValue.text(str(held))
    ways_on = {
        _LINKS[job]: dg.MetadataValue.job(job, location_name="evalgen") for job in held.ways_on
    }
    yield dg.AssetObservation(context.asset_key, metadata={"held": reason, **ways_on})
    yield dg.AssetCheckEvaluation(
        asset_key=NOT_HELD.asset_key,
        check_name=NOT_HELD.name,
        passed=False,
        metadata={"detail": reason, **ways_on},
        severity=dg.AssetCheckSeverity.ERROR,
    )
