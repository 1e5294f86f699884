"""`evalgen score`: each outcome's prediction for each row of a log."""

from pathlib import Path
from typing import Annotated

import typer

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import Project
from orchestration.commands.options import ProjectOption

app = typer.Typer()


@app.command()
def score(
    log: Annotated[Path, typer.Argument(help="A log file. It may lack the click column.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet.")],
    project: ProjectOption = None,
) -> None:
    """Write a log's rows with the live release's click_probability and expected outcomes."""
    from evalgen.datasets.rows import predict_outcomes
    from evalgen.logs.export import check_output, write_table
    from evalgen.logs.files import forgetting
    from evalgen.logs.scoring import score_log
    from evalgen.ranking.ranker import Ranker
    from evalgen.releases.record import Record

    found = Project.find(project)
    check_output(out)
    if out.resolve() == log.resolve():
        raise EvalgenError(f"{out} is the log itself. Write the scores to another file.")
    live = Record.read(found).live
    if live is None:
        raise EvalgenError(
            "No release is live, so there is nothing to score with. "
            "`evalgen status` says why; `evalgen run` makes one."
        )
    ranker = Ranker.load(found.root / live)
    settings = found.settings.model_copy(update={"features": ranker.features})
    scored = score_log(
        log,
        settings,
        found,
        lambda rows: predict_outcomes(forgetting(rows, found), ranker),
        ranker.manifest.outcomes,
    )
    write_table(scored, out)
    say(f"Wrote {out}, scored by release {ranker.release}.")
