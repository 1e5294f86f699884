"""`forecast`: what other lists, or the live release, would change."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import Project
from evalgen.schema.evidence import in_words
from orchestration.commands.options import JsonOption, ProjectOption

if TYPE_CHECKING:
    from evalgen.releases.forecast import Forecast

app = typer.Typer()


@app.command()
def forecast(
    baseline: Annotated[
        Path | None, typer.Argument(help="A file of lists, in the logs' format.")
    ] = None,
    proposal: Annotated[Path | None, typer.Argument(help="The lists to show instead.")] = None,
    requests: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="JSON Lines of /rank requests, for the live release against the incoming order.",
        ),
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict each outcome's A/B gain with a 95% interval: of other lists, or of the release."""
    if baseline and proposal and not requests:
        from evalgen.releases.forecast import forecast_files

        found = forecast_files(Project.find(project), baseline, proposal)
    elif requests and not baseline:
        from evalgen.releases.forecast_requests import forecast_requests

        found = forecast_requests(Project.find(project), requests)
    else:
        raise EvalgenError("Give either two files of lists, or --requests FILE.")
    if not found.validated:
        say("Warning: the evaluator is unvalidated, so its error may be far outside this interval.")
    print(found.model_dump_json() if as_json else "\n".join(_lines(found)))


def _lines(found: Forecast) -> Iterator[str]:
    if found.release:
        yield f"Release {found.release} against the incoming order, on {found.lists:,} requests."
    yield (
        f"Predicted gain in clicks per list: {found.gain}, from "
        f"{found.baseline_clicks_per_list:.3f} to {found.proposal_clicks_per_list:.3f}."
    )
    others = {name: change for name, change in found.outcomes.items() if name != "click"}
    yield from (f"Predicted gain in {each}." for each in in_words(others))
    if found.unlearnt:
        yield f"No forecast for {', '.join(found.unlearnt)}, which the evaluator has not learnt."
    for name, own in found.surfaces.items() if len(found.surfaces) > 1 else ():
        yield f"On {name}, {own.lists:,} lists:"
        yield from (f"  {each}" for each in in_words(own.outcomes))
