"""What live traffic shows that only a person can mend.

An alarm's name begins with the `outcome` under which the webhook hears of it.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import polars as pl

from evalgen.errors import EvalgenError
from evalgen.evaluation import drift
from evalgen.features.encoder import Encoder
from evalgen.logs.live.served import latest_records
from evalgen.project import Project
from evalgen.ranking.release import ENCODER, Manifest
from evalgen.releases.record import Record
from evalgen.releases.trials import LONGEST_WAIT, what_to_deploy
from evalgen.schema.live import Look
from evalgen.settings import Settings
from evalgen.settings.serving import ServingSettings, today

Alarms = Iterator[tuple[str, str]]

SWITCH_OVER = timedelta(minutes=10)
"""How long a withdrawn release may go on serving before that is an alarm of its own."""


def alarms_of(project: Project, record: Record, look: Look, lists: pl.DataFrame) -> dict[str, str]:
    alarms = dict(_bentos_to_replace(record, look, lists))
    alarms.update(_tests_of_losers(record, project.settings.serving))
    losers = [*record.withdrawn, *(name for name, found in look.holdout.items() if found.losses)]
    losers += [str(look.release)] if look.trial and look.trial.losses else []
    others = lists.remove(pl.col("release").is_in(losers), traffic="ranked")
    if sentence := drift.outcome_drift(others, look.time) or drift.no_clicks(lists, look.time):
        alarms["drift of clicks"] = sentence
    alarms.update(_missing_objective(look, project.settings))
    if look.release:
        with suppress(EvalgenError):  # `status --check` tells of a damaged release.
            alarms.update(_feature_drifts(project, look.release, look.time))
    return alarms


def _missing_objective(look: Look, settings: Settings) -> Alarms:
    trial, days = look.whole_trial, settings.serving.trial_days
    if trial and trial.days >= days and "click" in trial.gains and not trial.gain:
        names = ", ".join(name for name in settings.goal.objective if name not in trial.gains)
        yield (
            "warning of the objective",
            f"After {trial.days:.1f} days, the trial has too few events of {names} to be judged by "
            "its objective. Check that they reach /feedback or the logs. If they stay away, clicks "
            f"alone decide the trial after {LONGEST_WAIT * days:g} days.",
        )


def _feature_drifts(project: Project, release: str, time: datetime) -> Alarms:
    folder, trusted = project.releases / release, project.settings.nightly.trusted_features
    encoder = Encoder.model_validate_json(Manifest.read(folder).verified(folder, ENCODER))
    since = (time - drift.RECENT).replace(tzinfo=UTC).timestamp()
    records = latest_records(project.logs, since, drift.LATEST_USERS)
    for name, sentence in drift.feature_drift(records, encoder, trusted):
        yield f"drift of feature {name}", sentence


def _bentos_to_replace(record: Record, look: Look, lists: pl.DataFrame) -> Alarms:
    """No change to the record reaches a bento, whose logs may also come late."""
    time = pl.col("time")
    lately = (time > time.max() - SWITCH_OVER) & (time > look.time - drift.RECENT)
    ranked = lists.filter(lately, pl.col("experiment").is_null(), traffic="ranked")
    last_served = ranked.drop_nulls("release").group_by("release").agg(time.max())
    for name, last in sorted(last_served.rows()):
        if name in record.withdrawn and last > _left_at(record, name) + SWITCH_OVER:
            sentence = f"Release {name} is still serving, and was withdrawn."
            yield f"deploy in place of {name}", f"{sentence} {what_to_deploy(record)}"


def _left_at(record: Record, name: str) -> datetime:
    ruled = (ruling.time for ruling in record.rulings if name in ruling.releases)
    return max([*ruled, record.chosen or datetime.min])


def _tests_of_losers(record: Record, serving: ServingSettings) -> Alarms:
    """An arm that names a release keeps it. One that a person rolled back may be meant to."""
    losers = {n for each in record.rulings if each.outcome == "withdrawn" for n in each.releases}
    for name, test in serving.tests.items():
        for label, arm in test.arms.items():
            if arm.release in losers & record.withdrawn and today() <= test.end:
                yield (
                    f"warning of test {name}",
                    f"Release {arm.release} was withdrawn, but arm {label!r} of "
                    f"serving.tests.{name} still serves it. End that test.",
                )
