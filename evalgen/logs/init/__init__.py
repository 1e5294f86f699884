"""Makes a project from log files, working out from them what the settings should be."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from evalgen.errors import EvalgenError
from evalgen.logs.accounts import Accounts
from evalgen.logs.files import scratch
from evalgen.logs.init.features import Choices, choose_features
from evalgen.logs.init.layout import choose_layout
from evalgen.logs.init.outcomes import find_outcomes, spelt_as_found, with_tables
from evalgen.logs.init.reading import read_samples
from evalgen.logs.init.sample import check_notation, sample_rows
from evalgen.logs.init.template import control_of, explain_choices, explain_outcomes, settings_text
from evalgen.logs.init.words import is_unwanted, outcome_in
from evalgen.logs.parsing.schema import Schema
from evalgen.logs.sources import LogFile, find_logs, is_url
from evalgen.logs.sql import refuse_question_mark
from evalgen.progress import say
from evalgen.project import SETTINGS_FILE, Project
from evalgen.schema.columns import Features, explain
from evalgen.settings import Settings
from evalgen.settings.gate import GateSettings
from evalgen.settings.logs import LogSettings
from evalgen.store import write_atomically


def create_project(
    folder: Path | str,
    paths: Iterable[Path | str],
    logs: LogSettings = LogSettings(),  # noqa: B008  (it is immutable)
    features: Features | None = None,
    objective: Mapping[str, float] = {},
) -> Project:
    """Write `evalgen.toml` in `folder` for the logs at `paths`, and say what was chosen.

    What `logs` sets is kept, and the rest is worked out. Given `features`, none are guessed.
    Every outcome becomes a guardrail, except for returns and one that is the whole `objective`.
    """
    project = Project(Path(folder).resolve())
    if (project.root / SETTINGS_FILE).exists():
        raise EvalgenError(
            f"{project.root} is already a project. Edit or delete its {SETTINGS_FILE}."
        )
    refuse_question_mark(project.root)
    places = [path if is_url(path) else Path(path).resolve() for path in paths]
    try:
        logs = LogSettings.model_validate(logs.model_dump() | {"paths": _stored(places, project)})
        Settings(objective=dict(objective))
    except ValidationError as error:
        raise EvalgenError(explain(error)) from error
    files = _log_files(places, project)
    with scratch(Settings().training.memory_mb) as (db, copies):
        samples, logs = choose_layout(read_samples(db, copies, files, logs), files, logs)
        rows, unusable = sample_rows(db, samples, logs)
        found = find_outcomes(samples, rows, logs, objective)
        declared = [*(features.kinds if features else ()), *logs.guardrails]
        found = {name: where for name, where in found.items() if name not in declared}
        outcomes, logs = with_tables(found, rows, logs)
        weights = spelt_as_found(objective, [*logs.guardrails, *outcomes])
        choices = Choices(features) if features else choose_features(rows, unusable, outcomes)
        settings = _settings(logs, choices, outcomes, weights)
        check_notation(db, samples, Schema.of(settings))
        control = control_of(rows.frame)
        say(explain_choices(samples, settings.logs, choices, control))
        if outcomes:
            say(explain_outcomes(outcomes, settings))
    project.logs.mkdir(parents=True, exist_ok=True)
    project.reports.mkdir(exist_ok=True)
    write_atomically(project.root / SETTINGS_FILE, settings_text(settings, choices, control))
    return project


def _settings(
    logs: LogSettings, choices: Choices, outcomes: Collection[str], objective: dict[str, float]
) -> Settings:
    weighed = [name for name, weight in objective.items() if weight]
    # Returns rise with purchases, so no list could gain if both were guarded.
    returns = [name for name in outcomes if outcome_in(name) == "return"]
    found = [name for name in outcomes if [name] != weighed and name not in returns]
    files = {name: list[str]() for name in returns if name not in objective} | logs.outcomes
    guardrails = [*dict.fromkeys([*logs.guardrails, *found])]
    unwanted = [n for n in found if (objective[n] < 0 if n in weighed else is_unwanted(n))]
    separators = choices.separators | logs.separators
    return Settings(
        objective=objective,
        logs=logs.model_copy(
            update={"guardrails": guardrails, "outcomes": files, "separators": separators}
        ),
        features=choices.features,
        gate=GateSettings(lower_is_better=unwanted),
    )


def _log_files(places: list[Path | str], project: Project) -> list[LogFile]:
    listing = find_logs(places, project.root)
    for place in listing.absent:
        raise EvalgenError(f"There is no file or folder {place}.")
    for place, reason in listing.failed.items():
        raise EvalgenError(f"Refused {place}: {reason}")
    others = [file.name for file in listing.files if not file.format]
    for sentence in Accounts(passed_over=others).sentences:
        say(sentence)
    return [file for file in listing.files if file.format]


def _stored(places: list[Path | str], project: Project) -> list[str]:
    """Paths inside the project are relative, so that it can move. `logs/` is read anyway."""
    return [
        str(place) if is_url(place) else LogFile.at(Path(place), project.root).name
        for place in places
        if not Path(place).is_relative_to(project.logs)
    ]
