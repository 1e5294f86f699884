"""The last look at live traffic, and what it says of the record. Opens no database."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.progress import say
from evalgen.project import SETTINGS_FILE, Project
from evalgen.releases.record import Record
from evalgen.schema.live import INCOMING, Comparison, Look, described
from evalgen.settings import Settings
from evalgen.store import read_checked, write_checked

LOOK, DUE_SECONDS = "look.json", 50


class WatchedProject(Project):
    """The service goes on through a mistake in the settings, and so must its guard."""

    @cached_property
    def settings(self) -> Settings:
        copy = _folder(self) / "settings.json"
        try:
            settings = Settings.read(self.root / SETTINGS_FILE)
        except EvalgenError as mistake:
            if not (last := read_checked(copy)):
                raise
            say(f"Warning: going by the last settings that could be read. {mistake}")
            return Settings.model_validate_json(last)
        if (text := settings.model_dump_json()) != read_checked(copy):
            with suppress(OSError):
                write_checked(copy, text)
        return settings


def is_due(project: Project) -> bool:
    """Of all the workers and servers that ask each minute, the first is told yes."""
    if not any((project.logs / "served").glob("*.jsonl")):
        return False
    asked = _folder(project) / "asked"
    with suppress(FileNotFoundError):
        if 0 <= time.time() - asked.stat().st_mtime < DUE_SECONDS:
            return False
    with suppress(OSError):
        asked.parent.mkdir(parents=True, exist_ok=True)
        asked.touch()
    return True


def last_look(project: Project) -> Look | None:
    with suppress(ValueError):  # Another version wrote it, and the next look will replace it.
        return Look.model_validate_json(read_checked(_folder(project) / LOOK) or "")
    return None


def keep_look(project: Project, look: Look) -> None:
    write_checked(_folder(project) / LOOK, look.model_dump_json())


def watch_fields(record: Record, look: Look | None, share: float) -> dict[str, object]:
    return {
        "trial": _trial_fields(record, look, share),
        "watched": look and look.time,
        "alarms": _alarms(look),
        "rulings": record.rulings[::-1],
    }


def watch_lines(record: Record, look: Look | None, share: float) -> Iterator[str]:
    yield from standing(record, look, share)
    for ruling in record.rulings[-1:]:
        yield f"{ruling.outcome.capitalize()} at {ruling.time:%Y-%m-%d %H:%M} UTC. {ruling.reason}"
    yield from (f"Warning: {alarm}" for alarm in _alarms(look))


def standing(record: Record, look: Look | None, share: float) -> Iterator[str]:
    """Sentences on how the live release is doing."""
    if not (live := record.live_release):
        return
    if record.trial and share < 1:
        found = _in_trial(record, look)
        yield (
            f"Under `evalgen serve`, release {live.name} is on trial with {share:.0%} of users, "
            f"against {described(record.trial.against)}: {found}."
        )
    if look and (found := look.holdout.get(live.name, Comparison())).lists:
        yield f"Against the holdout, release {live.name} has: {found}."
        if look.over_time.lists > found.lists:
            yield f"All releases of the last {look.over_time.days:.1f} days: {look.over_time}."


def _alarms(look: Look | None) -> list[str]:
    return [*look.alarms.values()] if look else []


def _trial_fields(record: Record, look: Look | None, share: float) -> dict[str, object] | None:
    if record.trial is None or share == 1:
        return None
    found = _in_trial(record, look)
    return {
        "name": record.trial.name,
        "started": record.trial.started,
        "against": record.trial.against or INCOMING,
        "share": share,
        "lists": found.lists,
        "gain": found.gains.get("click"),
        "guardrails": {name: gain for name, gain in found.gains.items() if name != "click"},
    }


def _in_trial(record: Record, look: Look | None) -> Comparison:
    is_current = look and record.live_release and look.release == record.live_release.name
    return (look.trial if look and is_current else None) or Comparison()


def _folder(project: Project) -> Path:
    return project.state / "watch"
