"""Makes a project from log files, working out from them what the settings should be."""

from collections.abc import Iterable
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.logs.files import scratch
from evalgen.logs.init.features import Choices, choose_features
from evalgen.logs.init.layout import choose_layout
from evalgen.logs.init.reading import read_samples
from evalgen.logs.init.sample import check_notation, sample_rows
from evalgen.logs.init.template import control_of, explain_choices, settings_text
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.sources import find_logs
from evalgen.progress import say
from evalgen.project import SETTINGS_FILE, Project
from evalgen.schema.columns import Features
from evalgen.settings import Settings
from evalgen.settings.logs import LogSettings
from evalgen.store import write_atomically


def create_project(
    folder: Path | str,
    paths: Iterable[Path | str],
    logs: LogSettings = LogSettings(),  # noqa: B008  (it is immutable)
    features: Features | None = None,
) -> Project:
    """Write `evalgen.toml` in `folder` for the logs at `paths`, and say what was chosen.

    What `logs` sets is kept, and the rest is worked out. Given `features`, none are guessed.
    """
    project = Project(Path(folder).resolve())
    if (project.root / SETTINGS_FILE).exists():
        raise EvalgenError(
            f"{project.root} is already a project. Edit or delete its {SETTINGS_FILE}."
        )
    places = [Path(path).resolve() for path in paths]
    for place in places:
        if not place.exists():
            raise EvalgenError(f"There is no file or folder {place}.")
    with scratch(Settings().training.memory_mb) as (db, copies):
        files = find_logs(places, project.root)
        samples, logs = choose_layout(read_samples(db, copies, files, logs), files, logs)
        rows, unusable = sample_rows(db, samples, logs)
        choices = Choices(features) if features else choose_features(rows, unusable)
        separators = choices.separators | logs.separators
        logs = logs.model_copy(update={"paths": _stored(places, project), "separators": separators})
        check_notation(db, samples, Schema.of(Settings(logs=logs, features=choices.features)))
        control = control_of(rows.frame)
        say(explain_choices(samples, logs, choices, control))
    project.logs.mkdir(parents=True, exist_ok=True)
    project.reports.mkdir(exist_ok=True)
    write_atomically(project.root / SETTINGS_FILE, settings_text(logs, choices, control))
    return project


def _stored(places: list[Path], project: Project) -> list[str]:
    """Paths inside the project are relative, so that it can move. `logs/` is read anyway."""
    return [
        str(place.relative_to(project.root) if place.is_relative_to(project.root) else place)
        for place in places
        if not place.is_relative_to(project.logs)
    ]
