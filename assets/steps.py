"""How a step of the night becomes a Dagster asset or check."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dagster as dg

from evalgen.releases.conclusion import reporting_failure
from evalgen.releases.night import Held, Night
from evalgen.schema.evidence import Check

Figures = dict[str, Any]


def step(
    *after: dg.AssetsDefinition,
) -> Callable[[Callable[[Night], Figures]], dg.AssetsDefinition]:
    """Make an asset of a function that returns its figures.

    A held step is materialised with the reason as its only figure, so that the night goes on to
    its record and its report. The library, not the graph, keeps a held model from going further.
    """

    def define(function: Callable[[Night], Figures]) -> dg.AssetsDefinition:
        @dg.asset(
            name=function.__name__, description=function.__doc__, deps=after, group_name="nightly"
        )
        def asset(
            context: dg.AssetExecutionContext, night: dg.ResourceParam[Night]
        ) -> dg.MaterializeResult[None]:
            try:
                with reporting_failure(night.project):
                    figures = function(night)
            except Held as held:
                figures = {"held": str(held)}
            if "outcome" in figures:  # To Dagster a held night is a success like any other.
                context.instance.add_run_tags(context.run.run_id, {"outcome": figures["outcome"]})
            version = dg.DataVersion(figures["id"]) if figures.get("id") else None
            return dg.MaterializeResult(metadata=figures, data_version=version)

        return asset

    return define


def checks(
    asset: dg.AssetsDefinition,
    names: Sequence[str],
    severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.WARN,
) -> Callable[[Callable[[Night], Iterable[Check]]], dg.AssetChecksDefinition]:
    """Show the library's checks on an asset. They block nothing here.

    The function's docstring is what the UI says of them.
    """

    def define(function: Callable[[Night], Iterable[Check]]) -> dg.AssetChecksDefinition:
        specs = [
            dg.AssetCheckSpec(name, asset=asset, description=function.__doc__) for name in names
        ]

        @dg.multi_asset_check(name=function.__name__, specs=specs, can_subset=True)
        def results(
            context: dg.AssetCheckExecutionContext, night: dg.ResourceParam[Night]
        ) -> Iterable[dg.AssetCheckResult]:
            try:
                with reporting_failure(night.project):
                    found = list(function(night))
            except Held as held:
                found = [Check(name=n, passed=False, detail=f"Not reached. {held}") for n in names]
            selected = {key.name for key in context.selected_asset_check_keys}
            for check in found:
                if check.name in selected:
                    yield dg.AssetCheckResult(
                        check_name=check.name,
                        passed=check.passed,
                        severity=severity,
                        metadata={"detail": dg.MetadataValue.text(check.detail)},
                    )

        return results

    return define
