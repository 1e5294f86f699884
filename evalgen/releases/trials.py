"""The policy for live traffic: how a trial begins and ends, and when a release is withdrawn."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import takewhile

from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.record import Record, Release, now
from evalgen.releases.recovery import is_intact
from evalgen.schema.live import Comparison, Look, Ruling, Trial, described, trial_name
from evalgen.settings import Settings

LONGEST_TRIAL = 3
"""Times `trial_days`. One still open then drew unlike users, or began with releases long gone."""
LEAST_DAYS = 0.25
"""How long a release must have been on a trial itself, to be promoted for want of traffic."""
LONGEST_WAIT = 2
"""Times `trial_days`. For an objective rarer than clicks that is behind, or has too few events."""
MOST_RULINGS = 100


def begin(project: Project, record: Record, release: Release) -> None:
    """Put a release that is about to go live on trial, against the last that proved itself.

    It takes over any trial that is running, or nightly releases would never let one end.
    """
    trial, serving, live = record.trial, project.settings.serving, record.live_release
    against = record.named(trial.against) if trial else live
    if live:
        live.unproven = trial is not None
    if serving.trial == 1 or (against and against.name == release.name):
        record.trial = None
        return
    name = against.name if against and is_intact(project, against) else None
    longest = timedelta(LONGEST_TRIAL * max(serving.trial_days, 1))
    if trial and trial.against == name and now() - trial.started < longest:
        others = [each for each in trial.releases if each != release.name]
        record.trial = trial.model_copy(update={"releases": [*others, release.name]})
    else:
        record.trial = _new_trial(release, name)


def _new_trial(release: Release, against: str | None) -> Trial:
    return Trial(
        name=trial_name(now(), release.name),
        started=now(),
        against=against,
        releases=[release.name],
        with_incoming=bool(against) and not release.champion.validated,
    )


def rule(project: Project, record: Record, look: Look) -> Ruling | None:
    """Change the record as the look warrants. A loss goes before a promotion."""
    trial = record.trial
    if look.release and (ruling := _apply(project, record, look)):
        record.rulings[-1] = ruling.model_copy(update={"trial": trial and trial.name})
        return record.rulings[-1]
    return None


def set_aside(record: Record) -> dict[str, str]:
    """The trials that the A/B gate must not count, each with the reason."""
    lost = (each for each in record.rulings if each.outcome == "withdrawn")
    weighed = [each.trial for each in lost if record.resumed and each.time < record.resumed]
    found = dict.fromkeys(filter(None, weighed), "releases were resumed after it was lost")
    return found | ({record.trial.name: "the trial has not ended"} if record.trial else {})


def _apply(project: Project, record: Record, look: Look) -> Ruling | None:
    trial, live = record.trial, look.release
    if trial and (found := loss_in_trial(trial, look, project.settings)):
        if live not in found[0]:
            return _strike_off(project, record, *found)
        return _withdraw_from_trial(project, record, trial, *found)
    if found := loss_to_holdout(record, look):
        if live not in found[0]:
            return _strike_off(project, record, *found)
        return _withdraw_and_pause(project, record, look, *found)
    if trial and (why := grounds_to_promote(look, project.settings)):
        return promote(record, f"Against {described(trial.against)}, {why}.")
    return None


def loss_in_trial(trial: Trial, look: Look, settings: Settings) -> tuple[list[str], str] | None:
    """The releases to withdraw, and why."""
    against = described(trial.against)
    alone, whole = look.trial or Comparison(), look.whole_trial or Comparison()
    if alone.losses:
        return [str(look.release)], f"Against {against} it lost: {_loss(alone)}."
    is_overdue = whole.days >= LONGEST_WAIT * settings.serving.trial_days
    if whole.losses or (is_overdue and whole.likely_loss and whole.objective != "click"):
        gain = alone.gain or alone.gains.get("click")
        is_cleared = gain and gain.value > alone.allowed and not alone.doubts
        losers = [name for name in trial.releases if not (is_cleared and name == look.release)]
        return losers, f"Against {against}, the trial's releases lost: {_loss(whole)}."
    return None


def loss_to_holdout(record: Record, look: Look) -> tuple[list[str], str] | None:
    """The same. No one release is to blame for a slow slide, so then all go."""
    live, trial = str(look.release), record.trial
    if trial and trial.against and (found := look.holdout.get(trial.against)) and found.losses:
        rival = f"Release {trial.against}, which the trial was against,"
        return [trial.against, *trial.releases], f"{rival} lost to the holdout: {_loss(found)}."
    for name in (live, *look.holdout):
        if (found := look.holdout[name]).losses:
            return [name], f"Against the holdout it lost: {_loss(found)}."
    if look.over_time.losses:
        why = "Against the holdout, the releases of late have lost together"
        return record.names, f"{why}: {_loss(look.over_time)}."
    return None


def grounds_to_promote(look: Look, settings: Settings) -> str | None:
    alone, whole, serving = look.trial, look.whole_trial, settings.serving
    if serving.trial == 1:
        return "no trial is run, as serving.trial is 1"
    if alone is None or whole is None:
        return None
    if alone.harmless:
        return f"it did no harm: {alone}"
    is_ahead = whole.gain and whole.gain.value >= whole.allowed
    days = serving.trial_days * (1 if is_ahead or whole.objective == "click" else LONGEST_WAIT)
    tried = whole.days >= days and alone.days >= min(LEAST_DAYS, serving.trial_days)
    if tried and "click" in whole.gains and not (alone.doubts or whole.doubts):
        judged = settings.goal.objective | settings.goal.guardrails
        unseen = ", ".join(name for name in judged if name not in whole.gains)
        caveat = unseen and f". There were too few events to check {unseen}"
        return f"{whole.days:.1f} days of its trial showed no sign of harm: {whole}{caveat}"
    return None


def _loss(found: Comparison) -> str:
    is_broken = "click" in found.losses and found.objective != "click"
    return f"{found}{'. Its clicks are far below what it predicted' * is_broken}"


def promote(record: Record, reason: str) -> Ruling:
    live = record.live_release
    if not (live and record.trial):
        state = f"Release {live.name} is not on trial" if live else "No release is live"
        raise EvalgenError(f"{state}, so there is nothing to promote.")
    if proven := record.named(record.trial.against):
        record.previous = proven.folder
    record.trial, live.unproven = None, False
    reason = f"The trial of release {live.name} has ended in its favour. {reason}"
    ruling = Ruling(time=now(), outcome="promoted", releases=[live.name], reason=reason)
    return _note(record, ruling)


def step_back(project: Project, record: Record, left: list[str], target: Release | None) -> None:
    """A `target` that has not proved itself goes back on trial, without those that are `left`."""
    trial = record.trial
    standing = [name for name in trial.releases if name not in left] if trial else []
    if trial and target and target.name in standing:
        record.trial = trial.model_copy(update={"releases": standing})
    elif target and target.unproven:
        proven = _last_proven(project, record, record.releases[: record.releases.index(target)])
        record.trial = _new_trial(target, proven.name if proven else None)
    else:
        record.trial = None


def what_to_deploy(record: Record) -> str:
    """A bento does not follow the record. It gets what has proved itself, if anything has."""
    proven = record.named(record.trial.against) if record.trial else None
    if sound := proven or record.live_release:
        return f"If you serve a bento by tag, deploy {sound.bento}."
    return "If you serve a bento by tag, stop calling it and show your own order."


def _withdraw_from_trial(
    project: Project, record: Record, trial: Trial, losers: list[str], why: str
) -> Ruling:
    """The next night may try again, as few users were harmed. Twice running needs a person."""
    earlier = [each for each in record.rulings if each.time > record.watched_since]
    record.paused |= bool(earlier) and earlier[-1].outcome == "withdrawn"
    standing = [name for name in trial.releases if name not in losers]
    target = _latest_intact(project, record, [trial.against, *standing])
    step_back(project, record, losers, target)
    return _withdraw(record, losers, target, why)


def _withdraw_and_pause(
    project: Project, record: Record, look: Look, losers: list[str], why: str
) -> Ruling:
    """No trial caught this, so a person should find out why before the next release."""
    earlier = [*takewhile(lambda release: release.name not in losers, record.releases)]
    # Where bentos do the serving no release is ever proven, so one that has served must do.
    served = [each.name for each in earlier if each.name in look.serving]
    target = _last_proven(project, record, earlier) or _latest_intact(project, record, served)
    record.trial, record.paused = None, True
    step_back(project, record, losers, target)
    return _withdraw(record, losers, target, why)


def _withdraw(record: Record, losers: list[str], target: Release | None, why: str) -> Ruling:
    _mark(record, losers)
    record.go_back(target)
    then = "on trial" if record.trial else "serving"
    why += f" Now {then}: {described(target.name if target else None)}."
    why += " Releases are paused until `evalgen resume`." * record.paused
    return _withdrawal(record, losers, why)


def _strike_off(project: Project, record: Record, losers: list[str], why: str) -> Ruling:
    """Releases that are no longer live, such as an old bento's, must not be gone back to."""
    _mark(record, losers)
    if record.trial:
        step_back(project, record, losers, record.live_release)
    record.previous = record.before(record.live_release) if record.live_release else None
    return _withdrawal(record, losers, why)


def _mark(record: Record, losers: list[str]) -> None:
    for release in filter(None, map(record.named, losers)):
        release.rolled_back = True


def _withdrawal(record: Record, losers: list[str], why: str) -> Ruling:
    named = f"Releases {', '.join(losers)} were" if losers[1:] else f"Release {losers[0]} was"
    reason = f"{named} withdrawn. {why} {what_to_deploy(record)}"
    return _note(record, Ruling(time=now(), outcome="withdrawn", releases=losers, reason=reason))


def _last_proven(project: Project, record: Record, among: list[Release]) -> Release | None:
    return _latest_intact(project, record, [each.name for each in among if not each.unproven])


def _latest_intact(project: Project, record: Record, names: Sequence[str | None]) -> Release | None:
    standing = (
        each for each in map(record.named, reversed(names)) if each and not each.rolled_back
    )
    return next((release for release in standing if is_intact(project, release)), None)


def _note(record: Record, ruling: Ruling) -> Ruling:
    record.rulings = [*record.rulings, ruling][-MOST_RULINGS:]
    return ruling
