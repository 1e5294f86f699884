"""Names in the settings that stand for something named elsewhere."""

from collections.abc import Collection
from difflib import get_close_matches

SHOWN = 5


def nearest(name: str, known: Collection[str]) -> str | None:
    folded = {each.casefold(): each for each in sorted(known)}
    return next(map(folded.get, get_close_matches(name.casefold(), folded, n=1)), None)


def unknown(key: str, name: str, what: str, known: Collection[str]) -> str:
    """The message for a `name` under `key` that is not `what` it should be."""
    if near := nearest(name, known):
        return f"{key}: {name!r} is not {what}. Did you mean {near!r}?"
    some = ", ".join(map(repr, sorted(known)[:SHOWN])) + (", ..." if len(known) > SHOWN else "")
    return f"{key}: {name!r} is not {what}. There are: {some or 'none'}."
