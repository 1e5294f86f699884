"""How a step becomes a Dagster asset, and how the library's checks show on one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any, get_args, get_type_hints

import dagster as dg

from assets.holds import show_hold
from assets.instance import tag_run
from evalgen.releases.conclusion import end_held
from evalgen.releases.lineage import Artifact, Hold, Origin, OutOfDate, latest, origin, save
from evalgen.releases.promotion import Held
from evalgen.releases.runs import Run, reporting_failure
from evalgen.schema.evidence import Check
from evalgen.store import code_version

Figures = dict[str, Any]
type Made[A: Artifact] = tuple[A, Figures]
"""An artifact, and what the asset's page shows of it."""


def step(function: Callable[..., Made[Any]]) -> dg.AssetsDefinition:
    """An asset of a function whose parameters, after the run, are named for the assets it reads.

    A step that is held yields nothing and ends the night, so Dagster skips those after it.
    """
    name, (_, *upstream) = function.__name__, signature(function).parameters
    [kind] = get_args(get_type_hints(function)["return"])

    @dg.asset(
        name=name,
        description=function.__doc__,
        ins={asset: dg.AssetIn() for asset in upstream},
        dagster_type=dg.PythonObjectDagsterType(kind, kind.__name__, description=kind.__doc__),
        output_required=False,
        io_manager_key="night_store",
        required_resource_keys={"night"},
        group_name="nightly",
        code_version=code_version(),
    )
    def asset(context: dg.AssetExecutionContext, **inputs: Any) -> Iterator[Any]:
        run: Run = context.resources.night
        if hold := next((each for each in inputs.values() if isinstance(each, Hold)), None):
            again = f"`{hold.held}` was held. Materialise all once the cause is gone, which was:"
            yield from show_hold(context, Held(f"{again} {hold.reason}", *hold.ways_on))
            return
        with failing(run):
            try:
                stems_from = origin(run.project, kind, *inputs.values())
                artifact, figures = function(run, **inputs)
            except Held as held:
                end_held(run, upstream, str(held))
                save(run.project, Hold(held=name, reason=str(held), ways_on=held.ways_on))
                yield from show_hold(context, held)
                return
        if "outcome" in figures:
            tag_run(context.instance, context.run.run_id, figures["outcome"])
        yield output(artifact, figures, stems_from)

    return asset


@contextmanager
def failing(run: Run) -> Iterator[None]:
    """A step that was asked for too early is no failure of the night, and needs no stack trace."""
    try:
        with reporting_failure(run.project, unless=OutOfDate):
            yield
    except OutOfDate as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def output[A: Artifact](
    artifact: A, figures: Figures, stems_from: Origin
) -> dg.MaterializeResult[A]:
    traced = artifact.model_copy(update=stems_from)
    version, shown = dg.DataVersion(artifact.id), {"id": artifact.id} | figures
    return dg.MaterializeResult(value=traced, metadata=shown, data_version=version)


def checks(
    asset: dg.AssetsDefinition, names: Sequence[str]
) -> Callable[[Callable[[Run, Any], Iterable[Check]]], dg.AssetChecksDefinition]:
    """Show checks of an asset's latest artifact. The promotion policy acts on them, not Dagster.

    The function's docstring is what the UI says of them.
    """

    def define(function: Callable[[Run, Any], Iterable[Check]]) -> dg.AssetChecksDefinition:
        specs = [
            dg.AssetCheckSpec(name, asset=asset, description=function.__doc__) for name in names
        ]

        @dg.multi_asset_check(name=function.__name__, specs=specs, can_subset=True)
        def results(
            context: dg.AssetCheckExecutionContext, night: dg.ResourceParam[Run]
        ) -> Iterable[dg.AssetCheckResult]:
            stored = latest(night.project, asset.key.to_user_string())
            if isinstance(stored, Artifact):
                found = list(function(night, stored))
            else:
                detail = stored.reason if stored else "The asset has not been materialised."
                found = [Check(name=name, passed=False, detail=detail) for name in names]
            selected = {key.name for key in context.selected_asset_check_keys}
            for check in (check for check in found if check.name in selected):
                yield dg.AssetCheckResult(
                    check_name=check.name,
                    passed=check.passed,
                    severity=dg.AssetCheckSeverity.WARN,
                    metadata={"detail": dg.MetadataValue.text(check.detail)},
                )

        return results

    return define
