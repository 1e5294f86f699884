"""Messages and progress bars, on standard error."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import track

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def progress[T](steps: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Show a bar while `steps` are consumed, if a person is watching."""
    yield from track(
        steps, label, total, console=console, transient=True, disable=not console.is_terminal
    )
