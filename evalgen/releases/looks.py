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

LOOK, SETTINGS = "look.json", "settings.json"
DUE_SECONDS = 50


class WatchedProject(Project):
    """The service goes on through a mistake in the settings, and so must its guard."""

    @cached_property
    def settings(self) -> Settings:
        try:
            settings = Settings.read(self.root / SETTINGS_FILE)
        except EvalgenError as mistake:
            if not (last := _last_settings(self)):
                raise
            say(f"Warning: going by the last settings that could be read. {mistake}")
            return last
        if settings != _last_settings(self):
            with suppress(OSError):
                write_checked(_folder(self) / SETTINGS, settings.model_dump_json())
        return settings


def is_due(project: Project) -> bool:
    """Of all the workers and servers that ask each minute, the first is told yes."""
    if not any((project.logs / "served").glob("*.jsonl")):
        return False
    asked = _folder(project) / "asked"
    with suppress(OSError):
        if 0 <= time.time() - asked.stat().st_mtime < DUE_SECONDS:
            return False
    with suppress(OSError):
        asked.parent.mkdir(parents=True, exist_ok=True)
        asked.touch()
    return True


def last_look(project: Project) -> Look | None:
    with suppress(OSError, ValueError):  # The next look will replace it.
        return Look.model_validate_json(read_checked(_folder(project) / LOOK) or "")
    return None


def keep_look(project: Project, look: Look) -> None:
    write_checked(_folder(project) / LOOK, look.model_dump_json())


def watch_fields(project: Project, record: Record) -> dict[str, object]:
    look, settings = last_look(project), _settings(project)
    return {
        "trial": _trial_fields(record, look, settings),
        "shadow": settings.serving.shadow,
        "watched": look and look.time,
        "alarms": [*look.alarms.values()] if look else [],
        "rulings": record.rulings[::-1],
    }


def watch_lines(project: Project, record: Record) -> Iterator[str]:
    look = last_look(project)
    yield from standing(project, record, look)
    for ruling in (each for each in record.rulings[-1:] if each.time > record.watched_since):
        yield f"{ruling.outcome.capitalize()} at {ruling.time:%Y-%m-%d %H:%M} UTC. {ruling.reason}"
    yield from (f"Warning: {alarm}" for alarm in (look.alarms.values() if look else ()))


def standing(project: Project, record: Record, look: Look | None) -> Iterator[str]:
    """Sentences on how the live release is doing."""
    serving, live = _settings(project).serving, record.live_release
    if serving.shadow:
        yield "serving.shadow is set, so the service gives every caller its own order."
    if not live:
        return
    if record.trial and serving.trial < 1:
        state = "will be" if serving.shadow else "is"
        users = "the users that tests leave to it" if serving.tests else "users"
        yield (
            f"Under `evalgen serve`, release {live.name} {state} on trial with {serving.trial:.0%} "
            f"of {users}, against {described(record.trial.against)}: {_in_trial(record, look)}."
        )
    if look and (found := look.holdout.get(live.name, Comparison())).lists:
        yield f"Release {live.name} against the holdout: {found}."
        if look.over_time.lists > found.lists:
            yield f"All recent releases against the holdout: {look.over_time}."


def _settings(project: Project) -> Settings:
    """As a running service has them, whatever is wrong with the file now."""
    with suppress(EvalgenError):
        return Project(project.root).settings
    return _last_settings(project) or Settings()


def _last_settings(project: Project) -> Settings | None:
    with suppress(OSError, ValueError):
        return Settings.model_validate_json(read_checked(_folder(project) / SETTINGS) or "")
    return None


def _trial_fields(
    record: Record, look: Look | None, settings: Settings
) -> dict[str, object] | None:
    share = settings.serving.trial
    if record.trial is None or share == 1:
        return None
    found = _in_trial(record, look)
    return {
        "name": record.trial.name,
        "started": record.trial.started,
        "against": record.trial.against or INCOMING,
        "share": share,
        "lists": found.lists,
        "gain": found.gain,
        "guardrails": {n: found.gains[n] for n in settings.logs.guardrails if n in found.gains},
        "outcomes": {name: found.gains.get(name) for name in ("click", *settings.outcomes)},
    }


def _in_trial(record: Record, look: Look | None) -> Comparison:
    is_current = look and record.live_release and look.release == record.live_release.name
    return (look.trial if look and is_current else None) or Comparison()


def _folder(project: Project) -> Path:
    return project.state / "watch"
