"""Puts the choices of `init` into words: for the terminal, and as `evalgen.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl
import tomlkit

from evalgen.logs.init.features import Choices
from evalgen.logs.init.reading import Samples
from evalgen.logs.names import FILE_DATE, USUAL_NAMES, plain
from evalgen.logs.parsing.events import dialect_of, event_fields
from evalgen.settings import Settings
from evalgen.settings.gate import GateSettings
from evalgen.settings.logs import LogSettings

_BASELINES = (
    "control", "ctrl", "baseline", "base", "holdout", "default", "original", "old", "random",
    "off", "false", "a", "0",
)  # fmt: skip
_TABLES = ("select", "columns", "separators", "outcomes")
_KINDS = "Kinds: category, number, tags, vector."


@dataclass(frozen=True)
class Control:
    """The baseline arm, where that is not the default one."""

    name: str | None = None
    note: str = ""


def control_of(rows: pl.DataFrame) -> Control:
    arms, default = rows["arm"].drop_nulls().unique().sort().to_list(), GateSettings().control
    if arms and not rows["experiment"].count():
        return Control(None, "There are arms but no experiment column, so no A/B test is read.")
    armless = rows.filter(pl.col("experiment").is_not_null() & pl.col("arm").is_null())
    counts = armless.group_by("experiment").agg(pl.col("list_id").n_unique()).sort("experiment")
    notes = [f"{count:,} lists of {test!r} have no arm." for test, count in counts.head(5).rows()]
    if not arms or default in arms:
        return Control(None, " ".join(notes))
    notes.append(f"No arm is called {default!r}; there are {', '.join(map(repr, arms[:20]))}.")
    baseline = next((arm for name in _BASELINES for arm in arms if plain(arm) == name), None)
    if len(armless):
        notes.append('To take the lists without an arm as control, set [gate] control = "".')
    if baseline:
        notes.append(f"Took {baseline!r} as the baseline: check gate.control.")
    elif not len(armless):
        notes.append('Name the baseline in evalgen.toml: [gate] control = "...".')
    return Control(baseline, " ".join(notes))


def settings_text(settings: Settings, choices: Choices, control: Control) -> str:
    chosen = settings.logs.model_dump(exclude_defaults=True)
    tables = {key: chosen.pop(key) for key in _TABLES if key in chosen}
    sections = [
        _section("logs", "Files dropped in logs/ are always read.", chosen),
        *(
            _section(f"logs.{key}", str(LogSettings.model_fields[key].description), values)
            for key, values in tables.items()
        ),
        _section(
            "features.context", f"The same for a whole list. {_KINDS}", choices.features.context
        ),
        _section("features.item", "Known of each item before it is shown.", choices.features.item),
    ]
    if choices.left_out:
        sections.append("".join(f"# {line}\n" for line in _left_out(choices)))
    if settings.objective:
        weights = "What one unit of each outcome is worth."
        sections.insert(0, _section("objective", weights, settings.objective))
    gate = settings.gate.model_dump(exclude_defaults=True)
    gate |= {"control": control.name} if control.name else {}
    if gate or control.note:
        sections.append(_section("gate", control.note or "Guardrails that must not rise.", gate))
    return "\n".join(sections)


def explain_choices(samples: Samples, logs: LogSettings, choices: Choices, control: Control) -> str:
    lines = [f"Read {d.title()} events." for d in set(map(dialect_of, samples.values())) if d]
    tables = [table for table in samples.values() if not dialect_of(table)]
    for column in USUAL_NAMES if tables else ():
        names = logs.names_of(column)
        if found := [n for n in names if n == FILE_DATE or any(table.named(n) for table in tables)]:
            once = [n for at, n in enumerate(found) if plain(n) not in map(plain, found[:at])]
            lines.append(f"Took {' or '.join(map(repr, once))} as {column}.")
        elif column == "list_id":
            lines.append("There is no list id, so each row is taken as one list.")
        elif column == "timestamp":
            lines.append("There is no timestamp, so lists will be split by user, not by time.")
    fields = {
        plain(name): name
        for table in samples.values()
        if (dialect := dialect_of(table))
        for name in event_fields(table, dialect)
    }
    for column in ("session_id", "incoming_position", "surface"):
        if name := fields.get(plain(column)):
            lines.append(f"Took the field {name!r} as {column}.")
    if any(table.outcome_event for table in tables):
        lines.append("Told clicks from other events by the query in logs.select.")
    for role in ("clicks", "items", "users"):
        lines += [f"Took {pattern!r} as a table of {role}." for pattern in getattr(logs, role)]
    for scope, kinds in choices.features.model_dump().items():
        lines += [f"Took {name!r} as {scope} feature ({kind})." for name, kind in kinds.items()]
    return "\n".join(filter(None, [*lines, *_left_out(choices), control.note]))


def explain_outcomes(outcomes: Mapping[str, str], settings: Settings) -> str:
    """`outcomes` says where each one is."""
    duties = dict.fromkeys(outcomes, "It is predicted and reported")
    duties |= dict.fromkeys(settings.goal.objective, "It is in the objective")
    for name, good in settings.goal.guardrails.items():
        duties[name] = f"It is a guardrail, and must not {'fall' if good > 0 else 'rise'}"
    lines = [
        f"Took {name!r} as an outcome ({where}), and not as a feature: it is known only after the "
        f"list is shown. {duties[name]}."
        for name, where in outcomes.items()
    ]
    if not settings.objective:
        lines.append(
            "The ranker will gain clicks only as far as no guardrail suffers. To rank for an "
            "outcome, weigh it under [objective]. One of which less is better goes in "
            "gate.lower_is_better."
        )
    return "\n".join(lines)


def _left_out(choices: Choices) -> list[str]:
    lines = [f"Left out {name!r}: {reason}." for name, reason in choices.left_out.items()]
    if any("outcome" in reason for reason in choices.left_out.values()):
        lines.append("To protect another outcome, name it in logs.guardrails.")
    return lines


def _section(table: str, comment: str, values: Mapping[str, object]) -> str:
    return f"[{table}]\n# {comment}\n{tomlkit.dumps(values)}"
