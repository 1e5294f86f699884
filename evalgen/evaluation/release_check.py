"""The release check: a judge with no part in training or choosing scores the new ranker.

Search finds an evaluator's errors, so the evaluator that chose a list overrates it. The judge
learns from the same logs, so it is also asked to read them in the least kind way.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from evalgen.datasets.requests import as_offered, rerank, with_other_items
from evalgen.datasets.shards import Dataset
from evalgen.evaluation.offline import by_surface, gain_per_list, read_shard, with_predictions
from evalgen.progress import say
from evalgen.ranking.ranker import Ranker
from evalgen.schema.evidence import Gain, ReleaseCheck
from evalgen.settings import Settings
from evalgen.settings.training import EvaluatorSettings
from evalgen.store import derive_latest

if TYPE_CHECKING:
    from evalgen.models.evaluator import Evaluator

LISTS, MIN_WHOLE_SETS = 500, 100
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
    judge: Evaluator, dataset: Dataset, ranker: Ranker, live: Ranker | None
) -> ReleaseCheck:
    """The ranker's lists for held-out requests, against the incoming order and the live ranker."""
    offered, whole_sets = _requests(judge, dataset)
    lists = offered.drop_nulls("position"), rerank(offered, ranker)
    incoming, new = (with_predictions(rows, judge) for rows in lists)
    with judge.ensemble.places.worst_case():
        doubted = with_predictions(lists[1], judge)
    usual = gain_per_list(incoming, new)
    at_worst = min(usual, gain_per_list(incoming, doubted), key=lambda gain: gain.value)
    over_live = gain_per_list(with_predictions(rerank(offered, live), judge), new) if live else None
    before, after = by_surface(incoming), by_surface(new)
    surfaces = {name: gain_per_list(rows, after[name]) for name, rows in before.items()}
    losses = _losses(at_worst, over_live, surfaces)
    gains = [f"{usual} over the incoming order, and at {at_worst.value:+.1%} at worst"]
    gains += [f"{over_live} over the live release"] if over_live else []
    return ReleaseCheck(
        passed=not losses,
        reason=f"An independent judge puts the new ranker at {'; '.join(losses or gains)}.",
        lists=offered["list_id"].n_unique(),
        whole_sets=whole_sets,
        over_logged=usual,
        at_worst=at_worst,
        over_live=over_live,
        surfaces=surfaces,
    )


def _requests(judge: Evaluator, dataset: Dataset) -> tuple[pl.DataFrame, bool]:
    """Held-out candidate sets, and whether they are the real ones."""

    def first_lists(shard: Path) -> pl.DataFrame:
        return as_offered(
            read_shard(shard).filter(pl.col("list_id").rle_id() < LISTS), judge.encoder
        )

    logged = first_lists(dataset.gate[0])
    for whole in map(first_lists, dataset.gate_candidates[:1]):
        if whole["list_id"].n_unique() >= min(MIN_WHOLE_SETS, logged["list_id"].n_unique()):
            return whole, True
    scores = judge.card.data_info.upstream_scores
    return with_other_items(logged, CANDIDATES_PER_SLOT, judge.features, scores), False


def _losses(at_worst: Gain, over_live: Gain | None, surfaces: dict[str, Gain]) -> list[str]:
    """A surface has fewer lists than the whole, so its loss must be beyond chance."""
    losses = [f"{gain} on {name!r}" for name, gain in surfaces.items() if gain.high < -TOLERANCE]
    if at_worst.value < -TOLERANCE:
        losses = [f"{at_worst} over the incoming order, on the least kind reading of the logs"]
    if over_live and over_live.value < -TOLERANCE:
        losses.append(f"{over_live} over the live release")
    return losses
