"""`serve` and `rank`: the live release over HTTP, and on a file of requests."""

import os
import shutil
import sys
import tempfile
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_json

import evalgen
from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import Project
from evalgen.releases.record import Record
from orchestration.commands.options import ProjectOption
from orchestration.commands.status import live_line
from orchestration.servers import LOOPBACK, check_free

app = typer.Typer()


@app.command()
def serve(
    project: ProjectOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 3000,
    host: Annotated[
        str,
        typer.Option(
            parser=lambda text: LOOPBACK if text == "localhost" else str(ip_address(text)),
            metavar="ADDRESS",
            help="The address to listen on. Callers from other hosts need EVALGEN_TOKEN.",
        ),
    ] = LOOPBACK,
    workers: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", envvar="EVALGEN_WORKERS", help="Processes: one for each core."
        ),
    ] = 1,
) -> None:
    """Serve /rank, /score and /feedback, following the project's live release and settings."""
    found = Project.find(project)
    check_free(host, port, "--port or --host")
    say(live_line(Record.read(found).live_release))
    environment = {"EVALGEN_PROJECT": str(found.root), "EVALGEN_WORKERS": str(workers)}
    # From the folder of our packages, so that no file of the user's can shadow them.
    os.chdir(Path(evalgen.__file__).parent.parent)
    command = ["bentoml", "serve", "serving.service:Reranker", "--host", host, "--port", str(port)]
    os.execve(sys.executable, [sys.executable, "-m", *command], os.environ | environment)


@app.command()
def rank(
    file: Annotated[Path, typer.Argument(help="JSON Lines of /rank requests.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the responses go, in order.")],
    project: ProjectOption = None,
) -> None:
    """Rank a file of requests with the live release. Explores nothing and logs nothing."""
    from evalgen.releases.request_files import answers

    if out.is_dir():
        raise EvalgenError(f"{out} is a folder. Name a file with --out.")
    if out.exists() and out.samefile(file):
        raise EvalgenError(f"--out would overwrite the requests in {file}. Name another file.")
    deployment = evalgen.load(project)
    if not deployment.release:
        say("No release is live, so the lists keep their incoming order. `evalgen run` makes one.")
    with tempfile.TemporaryFile() as responses:
        try:
            responses.writelines(to_json(each) + b"\n" for each in answers(file, deployment.rank))
        except EvalgenError as error:
            raise EvalgenError(f"{error} Nothing was written.") from None
        responses.seek(0)
        if not out.parent.exists():
            out.parent.mkdir(parents=True)
        with out.open("wb") as target:
            shutil.copyfileobj(responses, target)
    say(f"Wrote the responses to {out}.")
