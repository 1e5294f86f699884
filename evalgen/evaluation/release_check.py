"""The release check: a judge with no part in training or choosing scores the new ranker.

Search finds an evaluator's errors, so the evaluator that chose a list overrates it. The judge
learns from the same logs, so it is also asked to read them in the least kind way.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from evalgen.datasets.requests import as_offered, halved, rerank, with_other_items
from evalgen.datasets.shards import Dataset
from evalgen.datasets.slots import untreated
from evalgen.errors import EvalgenError
from evalgen.evaluation.changes import by_unit, change_of, gain_per_list
from evalgen.evaluation.offline import by_surface, read_shard, with_predictions
from evalgen.progress import say
from evalgen.ranking.ranker import Ranker
from evalgen.schema.evidence import Changes, Gain, ReleaseCheck
from evalgen.schema.measures import CLICKS, WeightsByMeasure, label, measures_of, objective_of
from evalgen.schema.outcomes import Goal
from evalgen.settings import Settings
from evalgen.settings.training import EvaluatorSettings
from evalgen.store import derive_latest

if TYPE_CHECKING:
    from evalgen.models.evaluator import Evaluator

LISTS, MIN_WHOLE_SETS = 500, 100
MORE_LISTS = 2_000
"""For a goal with other outcomes, which vary more from list to list."""
CANDIDATES_PER_SLOT = 4
"""Where too few whole candidate sets were logged, other lists' items make up so many."""
TOLERANCE = 0.01


def stored_judge(parent: Path, dataset: Dataset, settings: Settings) -> Evaluator:
    """It never sees the held-out lists, or it would favour what happened to be clicked there."""
    from evalgen.models.evaluator import Evaluator
    from evalgen.training.distributed import run_training

    shared = settings.training.evaluator.model_dump(include={"width", "epochs", "scrolled_only"})
    own = EvaluatorSettings(members=1, **shared)
    seed = settings.training.seed + 1
    training = settings.training.model_copy(update={"evaluator": own, "seed": seed})
    settings = settings.model_copy(update={"training": training})

    def fill(folder: Path) -> None:
        say("Training the judge.")
        checkpoints = parent.with_name("checkpoints")
        run_training(dataset.train, dataset.tune, settings, checkpoints).save(folder)

    inputs = (dataset.folder.name, own, seed, settings.gate.control)
    return Evaluator.load(derive_latest(parent, inputs, fill))


def check_release(
    judge: Evaluator,
    dataset: Dataset,
    ranker: Ranker,
    live: Ranker | None,
    goal: Goal = CLICKS,
    prices: Mapping[str, float] | None = None,
) -> ReleaseCheck:
    """The ranker's lists for held-out requests, against the incoming order and the live ranker.

    `prices` are the weights that it ranks by: the objective's, and what the guardrails add.
    """
    measures, objective = measures_of(goal, judge.outcomes), objective_of(goal)
    if objective not in measures:
        raise EvalgenError(f"The judge could not learn {label(objective)}. Add logs that have it.")
    offered, whole_sets = _requests(judge, dataset, LISTS if goal == CLICKS else MORE_LISTS)
    lists = offered.drop_nulls("position"), rerank(offered, ranker)
    incoming, new = (with_predictions(rows, judge) for rows in lists)
    with judge.ensemble.places.worst_case():
        doubted = with_predictions(lists[1], judge)
    weights, outcomes = measures[objective], _changes(incoming, new, measures)
    usual = gain_per_list(incoming, new, weights)
    at_worst = min(usual, gain_per_list(incoming, doubted, weights), key=lambda gain: gain.value)
    before, after = by_surface(incoming), by_surface(new)
    surfaces = {name: gain_per_list(rows, after[name], weights) for name, rows in before.items()}
    guarded = outcomes
    if goal.guardrails and not whole_sets:  # Stand-ins are good enough to pay for any guardrail.
        real = halved(lists[0])
        top = with_predictions(real.drop_nulls("position"), judge)
        guarded = _changes(top, with_predictions(rerank(real, ranker), judge), measures)
    losses = [*_losses(at_worst, surfaces), *_harms(guarded, goal)]
    gains = [f"{usual} over the incoming order, and at {at_worst.value:+.1%} at worst"]
    over_live, since_live, aside = None, Changes(), ""
    if live:
        old = with_predictions(rerank(offered, live), judge)
        over_live, since_live = gain_per_list(old, new, weights), _changes(old, new, measures)
        gains.append(f"{over_live} over the live release")
        if _is_loss(over_live, goal):
            aside = _excuse(incoming, old, new, goal, prices, measures)
            losses += [] if aside else gains[-1:]
    gains += [f"{guarded[name].gain} in {label(name)}" for name in _guarded(guarded, goal)]
    unit = "" if goal == CLICKS else f", in {label(objective)} unless stated,"
    return ReleaseCheck(
        passed=not losses,
        reason=f"An independent judge puts the new ranker{unit} at {'; '.join(losses or gains)}."
        + ("" if losses else aside),
        lists=offered["list_id"].n_unique(),
        whole_sets=whole_sets,
        measure=objective,
        over_logged=usual,
        at_worst=at_worst,
        over_live=over_live,
        surfaces=surfaces,
        outcomes=outcomes,
        outcomes_over_live=since_live,
    )


def _requests(judge: Evaluator, dataset: Dataset, most: int) -> tuple[pl.DataFrame, bool]:
    """Held-out candidate sets, and whether they are the real ones."""

    def first_lists(shard: Path) -> pl.DataFrame:
        rows = untreated(read_shard(shard), judge.features, judge.card.data_info.control)
        return as_offered(rows.filter(pl.col("list_id").rle_id() < most), judge.encoder)

    logged = first_lists(dataset.gate[0])
    for whole in map(first_lists, dataset.gate_candidates[:1]):
        if whole["list_id"].n_unique() >= min(MIN_WHOLE_SETS, logged["list_id"].n_unique()):
            return whole, True
    scores = judge.card.data_info.upstream_scores
    return with_other_items(logged, CANDIDATES_PER_SLOT, judge.features, scores), False


def _changes(baseline: pl.DataFrame, proposal: pl.DataFrame, measures: WeightsByMeasure) -> Changes:
    sides = by_unit(baseline), by_unit(proposal)
    return {name: change_of(*sides, weights) for name, weights in measures.items()}


def _losses(at_worst: Gain, surfaces: dict[str, Gain]) -> list[str]:
    """A surface has fewer lists than the whole, so its loss must be beyond chance."""
    if at_worst.value < -TOLERANCE:
        return [f"{at_worst} over the incoming order, on the least kind reading of the logs"]
    return [f"{gain} on {name!r}" for name, gain in surfaces.items() if gain.high < -TOLERANCE]


def _guarded(outcomes: Changes, goal: Goal) -> list[str]:
    return [name for name in goal.guardrails if name in outcomes]


def _harms(outcomes: Changes, goal: Goal) -> list[str]:
    return [
        f"{gain} in the guardrail {label(name)} over the incoming order"
        for name in _guarded(outcomes, goal)
        if (gain := outcomes[name].gain) and goal.guardrails[name] * gain.value < -TOLERANCE
    ]


def _is_loss(over_live: Gain, goal: Goal) -> bool:
    """Two good rankers differ more by chance in other outcomes than in clicks."""
    return (over_live.value if goal == CLICKS else over_live.high) < -TOLERANCE


def _excuse(
    incoming: pl.DataFrame,
    old: pl.DataFrame,
    new: pl.DataFrame,
    goal: Goal,
    prices: Mapping[str, float] | None,
    measures: WeightsByMeasure,
) -> str:
    """Why a live release that has more of the objective does not stand in the way, if so.

    The guardrails' weights move from night to night. At tonight's, a sound ranker is no worse.
    """
    if harms := _harms(_changes(incoming, old, measures), goal):
        return f" The live release yields, as it is at {harms[0]}."
    priced = {name: price for name, price in (prices or {}).items() if name in measures}
    if goal.guardrails and priced and not _is_loss(gain_per_list(old, new, priced), goal):
        return " What it gives up against the live release goes to the guardrails."
    return ""
