"""The `evalgen` command. Exit codes: 0 done, 1 failed, 2 wrong usage, 3 held."""

import pkgutil
import sys
from importlib import import_module

import typer

from evalgen.errors import EvalgenError
from evalgen.progress import say
from orchestration import commands

app = typer.Typer(
    help="Re-rank whole lists with an evaluator learnt from click logs and checked on A/B tests.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for found in pkgutil.iter_modules(commands.__path__):
    if found.name != "options":
        app.add_typer(import_module(f"{commands.__name__}.{found.name}").app)


def main() -> None:
    try:
        app(prog_name="evalgen")
    except (EvalgenError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
