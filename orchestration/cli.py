"""The `evalgen` command. Exit codes: 0 done, 1 failed, 2 wrong usage, 3 held."""

import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from evalgen.errors import EvalgenError
from evalgen.progress import say
from orchestration.commands import (
    demo,
    forecast,
    logs,
    nightly,
    score,
    serve,
    status,
    study,
    trials,
    ui,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (demo, logs, nightly, forecast, status, serve, trials, score, study, ui):
    for command in module.app.registered_commands:  # The list of commands would cut these short.
        command.short_help = str(command.callback.__doc__).partition("\n\n")[0]
    app.add_typer(module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"evalgen {version('evalgen-reranker')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Re-rank whole lists with an evaluator learnt from click logs and checked on A/B tests."""


def main() -> None:
    collect_rarely()
    try:
        app(prog_name="evalgen")
    except (EvalgenError, OSError) as error:
        say(f"Error: {_cause(error)}")
        sys.exit(1)
    finally:
        skip_last_collection()


def collect_rarely() -> None:
    """A night imports millions of objects that stay, and each full collection visits them all.

    Young garbage is collected as often as ever.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 1000)


def skip_last_collection() -> None:
    """Python searches every object for cycles again as it exits, which can take seconds.

    Triton, which CUDA builds of torch load, would report what is then left as leaks.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    return str(error)


if __name__ == "__main__":
    main()
