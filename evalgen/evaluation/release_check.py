"""The release check: a judge with no part in training or choosing scores the new ranker.

Search finds an evaluator's errors, so the evaluator that chose a list overrates it.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from evalgen.data.datasets import Dataset
from evalgen.data.rows import rerank
from evalgen.evaluation.evidence import ReleaseCheck
from evalgen.evaluation.offline import ClickModel, gain_per_list, read_shard, with_predictions
from evalgen.inference.ranker import Ranker
from evalgen.progress import say
from evalgen.settings import Settings
from evalgen.settings.training import EvaluatorSettings
from evalgen.store import derive_latest

if TYPE_CHECKING:
    from evalgen.models.evaluator import Evaluator

LISTS = 500
TOLERANCE = 0.01


def stored_judge(parent: Path, dataset: Dataset, settings: Settings) -> "Evaluator":
    """Trained on as many lists as there are, because a judge with few favours the logged order."""
    from evalgen.models.evaluator import Evaluator
    from evalgen.training.distributed import train_as_set

    shared = settings.training.evaluator.model_dump(include={"width", "epochs", "scrolled_only"})
    own = EvaluatorSettings(members=1, **shared)
    seed = settings.training.seed + 1
    training = settings.training.model_copy(update={"evaluator": own, "seed": seed})
    settings = settings.model_copy(update={"training": training})

    def fill(folder: Path) -> None:
        say("Training the judge.")
        lists = dataset.train + dataset.gate
        train_as_set(lists, dataset.tune, settings, parent.with_name("checkpoints")).save(folder)

    return Evaluator.load(derive_latest(parent, (dataset.folder.name, own, seed), fill))


def check_release(
    judge: ClickModel, dataset: Dataset, ranker: Ranker, live: Ranker | None
) -> ReleaseCheck:
    """Compare the ranker's order of held-out lists with the logged order and the live ranker's."""
    rows = read_shard(dataset.gate[0]).filter(pl.col("list_id").rle_id() < LISTS)
    new = with_predictions(rerank(rows, ranker), judge)
    gains = {"the logged order": gain_per_list(with_predictions(rows, judge), new)}
    if live:
        gains["the live release"] = gain_per_list(with_predictions(rerank(rows, live), judge), new)
    worse = {rival: gain for rival, gain in gains.items() if gain.value < -TOLERANCE}
    found = " and ".join(f"{gain} over {rival}" for rival, gain in (worse or gains).items())
    return ReleaseCheck(
        passed=not worse,
        reason=f"An independent judge puts the new ranker at {found}.",
        lists=rows["list_id"].n_unique(),
        over_logged=gains["the logged order"],
        over_live=gains.get("the live release"),
    )
