"""The promotion policy: every decision that holds a release, or lets it go live."""

from functools import partial

from safetensors import SafetensorError

from evalgen.datasets.shards import Dataset
from evalgen.errors import EvalgenError
from evalgen.evaluation import offline
from evalgen.evaluation.history import History
from evalgen.evaluation.outcome_checks import compare_on_worth
from evalgen.project import Project
from evalgen.releases import trials
from evalgen.releases.artifacts import (
    ABHistory,
    Challenger,
    DataHealth,
    GateResult,
    PromotedEvaluator,
)
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.lineage import WayOn
from evalgen.releases.record import Champion, Record, Release
from evalgen.schema.evidence import Check, Gate, Health, ReleaseCheck, RunOutcome, Split, Verdict
from evalgen.schema.live import TRIAL_NAME
from evalgen.schema.measures import CLICKS, needed_by
from evalgen.schema.outcomes import Goal, TradeOff
from evalgen.store import fingerprint

MIN_TRAINING_LISTS = 200


class Held(EvalgenError):
    """The run worked, and the evidence does not support a release."""

    def __init__(self, reason: str, *ways_on: WayOn) -> None:
        """`ways_on` are the commands that the reason names."""
        super().__init__(reason)
        self.ways_on = ways_on


def require_fit_logs(health: Health) -> None:
    if health.unfit:
        raise Held(health.unfit)


def require_enough_lists(split: Split, why_unused: str = "") -> None:
    sizes = (split.train, split.tune, split.gate)
    if split.train.lists < MIN_TRAINING_LISTS or not all(0 < s.clicks < s.rows for s in sizes):
        raise Held(
            f"There is too little to learn from: {sum(s.lists for s in sizes):,} usable lists "
            f"with {sum(s.clicks for s in sizes):,} clicks. Training needs at least "
            f"{MIN_TRAINING_LISTS} lists, and the tuning and held-out lists (5% each) need "
            f"items with and without a click. {why_unused or 'Add logs.'}"
        )


def challenge(
    challenger: StoredEvaluator,
    champion: StoredEvaluator,
    verdict: Verdict,
    dataset: Dataset,
    history: History,
) -> Check:
    """Whether the challenger, whose gate gave `verdict`, may replace the champion.

    A champion that could not be promoted today does not stand in the way.
    """
    goal = history.findings.goal
    if why := _incomparable(challenger, champion, goal):
        return _champion_yields(why)
    new = champion.unseen(offline.score(challenger.model, dataset.gate))
    if new.is_empty():
        return _champion_yields("it trained on all of today's held-out lists")
    old = offline.score(champion.model, dataset.gate)
    old = old.join(new, "list_id", "semi", maintain_order="left")
    learnt = {name: w for name, w in goal.objective.items() if name in challenger.model.outcomes}
    on_worth = compare_on_worth(new, old, learnt) if learnt.keys() - CLICKS.objective else None
    check = on_worth or offline.check_no_worse(new, old)
    if check.passed:
        return check
    if not offline.check_calibration(old).passed:
        return _champion_yields("it is no longer calibrated")
    baseline = offline.PositionBaseline.fit(dataset.train, challenger.model.features)
    gate = history.gate(partial(offline.predictions, champion.model), champion.folds, baseline)
    if gate.verdict == "failed" or (gate.verdict, verdict) == ("insufficient", "passed"):
        return _champion_yields(f"its verdict at today's A/B gate is {gate.verdict}")
    return check


def promote(
    project: Project,
    challenger: Challenger,
    result: GateResult,
    tests: ABHistory,
    days: DataHealth,
    allow_unvalidated: bool,
) -> PromotedEvaluator:
    _require_unpaused(Record.read(project))
    if tests.live_gain and tests.live_gain.clear_losses:
        raise Held(
            "Against users who keep the incoming order, the others are clearly losing: "
            f"{'; '.join(tests.live_gain.clear_losses)}. Use `evalgen rollback`, or "
            "`evalgen resume` to go on.",
            "rollback",
            "resume",
        )
    _require_objective(project.settings.goal, result.assessment.unlearnt)
    _require_evidence(result, allow_unvalidated or project.settings.gate.allow_unvalidated)
    champion = Champion(
        folder=challenger.folder.relative_to(project.root).as_posix(),
        gate=result.assessment.gate.summary(),
        measures=result.assessment.measures,
        clicked_only=days.health.clicked_only,
    )
    version = fingerprint(champion.name, champion.validated)
    return PromotedEvaluator(id=version, folder=challenger.folder, champion=champion)


def require_no_worse(check: ReleaseCheck) -> None:
    if not check.passed:
        raise Held(
            f"The release check failed. {check.reason} The next run with new logs or other "
            "settings tries again."
        )


def publish(project: Project, record: Record, release: Release) -> tuple[RunOutcome, str]:
    """Make the release live in the record, and say what came of that."""
    _require_unpaused(record)  # perhaps by a rollback during this run
    if same := record.rolled_back(release.ranker):
        raise Held(
            f"This is the ranker of release {same.name}, which was rolled back. New logs or "
            f"settings give another. To use it after all: `evalgen rollback {same.name}`.",
            "rollback",
        )
    record.champion, live = release.champion, record.live_release
    if not live or live.name != release.name:
        trials.begin(project, record, release)
        record.go_live(release)
        return "released", _support(release.champion)
    before, live.champion = live.champion, release.champion
    live.older_bentos = sorted({*live.older_bentos, live.bento} - {release.bento})
    live.bento = release.bento
    if before.validated != live.champion.validated:
        return "unchanged", f"The ranker is the live one. {_support(live.champion)}"
    if before.name != live.champion.name:
        return "unchanged", "Training gave the live ranker again: it had nothing new to learn from."
    return "unchanged", "Nothing that bears on the live release has changed."


def keep_unreleased(record: Record, promoted: Champion) -> None:
    """An evaluator whose ranker fails the release check is still the one to forecast with."""
    if not record.paused:
        record.champion = promoted


def demote_if_failed(record: Record, evaluator: str | None, gate: Gate) -> None:
    """A champion that newer tests contradict gives no more forecasts."""
    if record.champion and record.champion.name == evaluator and gate.verdict == "failed":
        record.champion = None


def caveats(goal: Goal, unlearnt: list[str], trade_off: TradeOff | None) -> list[str]:
    """What the ranker does not do of all that the goal asks, although nothing is held for it."""
    said = [
        f"The guardrail {name} is unprotected: the training lists have too few events to learn it."
        for name in goal.guardrails
        if name in unlearnt
    ]
    if trade_off and trade_off.unmet:
        said.append(
            "The ranker keeps the incoming order, as it found no gain that protects "
            f"{', '.join(trade_off.unmet)}. To allow a trade, move an outcome from logs.guardrails "
            "to [objective], with a weight that says what it is worth."
        )
    return said


def _support(champion: Champion) -> str:
    if champion.validated:
        return f"The A/B gate passed. {champion.gate.reason}"
    return f"It is unvalidated: only the offline checks support it. {champion.gate.reason}"


def _require_unpaused(record: Record) -> None:
    if record.paused:
        raise Held(
            "A rollback or a withdrawal has paused releases. Run `evalgen resume` to allow them.",
            "resume",
        )


def _require_objective(goal: Goal, unlearnt: list[str]) -> None:
    if missing := [name for name in goal.objective if name in unlearnt]:
        raise Held(
            f"The objective needs {', '.join(missing)}, of which the training lists have no or too "
            "few events to learn from. See that the logs hold it under that name, add logs, or "
            "take it out of [objective] and keep it in logs.guardrails."
        )


def _require_evidence(result: GateResult, allow_unvalidated: bool) -> None:
    gate, checks = result.assessment.gate, result.assessment.checks
    faults = " ".join(check.detail for check in checks if not check.passed)
    wrong = {each.experiment for each in gate.points if each.observed < 0 < each.predicted}
    if gate.verdict == "failed" and (lost := sorted(filter(TRIAL_NAME.fullmatch, wrong))):
        raise Held(
            f"The A/B gate failed. {gate.reason} It foresaw a gain in {', '.join(lost[-5:])}, "
            "and users saw a loss. Once the cause is mended, `evalgen resume` sets aside the "
            "trials in which a release was withdrawn, and gate.exclude any other test.",
            "resume",
        )
    if gate.verdict == "failed":
        raise Held(
            f"The A/B gate failed. {gate.reason} Declare the features that those tests changed, "
            "or name the tests that changed something other than the lists in gate.exclude."
        )
    if gate.verdict == "insufficient" and not allow_unvalidated:
        if faults:
            raise Held(f"{gate.reason} An offline check failed as well. {faults}")
        raise Held(
            f"{gate.reason} To release on offline checks alone, use "
            "`evalgen run --allow-unvalidated`.",
            "release_unvalidated",
        )
    if faults:
        raise Held(
            f"An offline check failed. {faults} See whether the latest logs are sound and the "
            "features are declared; the next run with new logs tries again."
        )
    if result.champion_check and not result.champion_check.passed:
        raise Held(
            f"The champion stays. {result.champion_check.detail} The next run with new logs or "
            "other settings tries again."
        )


def _incomparable(challenger: StoredEvaluator, champion: StoredEvaluator, goal: Goal) -> str | None:
    try:
        old = champion.model
    except EvalgenError, OSError, ValueError, RuntimeError, SafetensorError:
        return "it is damaged, or was saved by another version of evalgen"
    new = challenger.model
    if not new.features.include(old.features):
        return "it needs features that are no longer declared"
    if lacking := [n for n in needed_by(goal) if n in new.outcomes and n not in old.outcomes]:
        return f"it does not predict {', '.join(lacking)}"
    if not old.encoder.surfaces:
        return "it takes no account of the incoming order"
    if new.scrolled_only and not old.scrolled_only:
        return "it reads list length, which gives the outcome away in these logs"
    return None


def _champion_yields(why: str) -> Check:
    return Check(name="no_worse_than_champion", passed=True, detail=f"The champion yields: {why}.")
