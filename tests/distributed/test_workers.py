import numpy as np
import polars as pl
import psutil
import pytest
import torch
from pydantic import ValidationError

from evalgen.errors import EvalgenError
from evalgen.schema.columns import Features
from evalgen.settings.distributed import DistributedSettings
from evalgen.settings.training import TrainingSettings
from evalgen.simulation import POPULATIONS, World, simulate_logs
from evalgen.training.distributed import train_on_workers
from evalgen.training.evaluator import fit_evaluator, train_evaluator, untrained_evaluator
from evalgen.training.fitting import saved_step
from evalgen.training.workers import Workers
from harness.nodes import Comparison, kill_second_worker


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """With so many tags that the items' table is sparse."""
    rows = simulate_logs(World(POPULATIONS["feed"], items=200, users=300), 2500, tests=0)
    tags = np.arange(rows.height * 16).reshape(-1, 16) % 11_200
    rows = rows.with_columns(tags=pl.Series(tags).cast(pl.List(pl.String)))
    features = Features(context=World.features.context, item=World.features.item | {"tags": "tags"})
    settings = TrainingSettings(evaluator={"width": 16, "epochs": 4})
    return Comparison(tmp_path_factory.mktemp("shards"), rows, features, settings)


@pytest.fixture(scope="module")
def alone(trial):
    return trial.alone()


def test_two_nodes_resume_after_a_kill_and_match_one_worker(trial, alone, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    started, listening = [], set()

    def disturb(processes):
        started.extend(p for p in processes if "evalgen.training" in " ".join(p.cmdline()))
        sockets = [socket for process in started for socket in process.net_connections()]
        listening.update(socket.laddr.ip for socket in sockets if socket.status == "LISTEN")
        kill_second_worker(started)

    with pytest.raises(EvalgenError, match="resume from the checkpoint at step") as failure:
        trial.disturbed(disturb)
    assert "Node 1 (exit code 1): worker 1 was ended by SIGKILL" in str(failure.value)
    assert listening == {"127.0.0.1"}
    assert len(started) == 4 and not psutil.wait_procs(started, timeout=5)[1]

    together = trial.on_two_nodes()
    assert together.ensemble.item.table.sparse
    for name in ("click_counts", "depth_counts"):
        pooled, whole = together.counts[name], alone.counts[name]
        assert np.array_equal(pooled.keys, whole.keys)
        torch.testing.assert_close(pooled.totals, whole.totals)
    assert trial.quality(together)[0] == pytest.approx(trial.quality(alone)[0], rel=0.01)
    for name in ("train_loss", "tune_loss"):
        assert together.curves[name][-1][1] == pytest.approx(alone.curves[name][-1][1], rel=0.05)
    assert not any(trial.checkpoints.iterdir())


def test_resuming_gives_the_weights_and_curves_of_an_unbroken_run(trial, tmp_path):
    train, tune, features, settings = trial.arguments
    checkpoint = tmp_path / "checkpoint"

    def fitted(start, epochs, checkpoint=None):
        torch.manual_seed(start)
        shorter = settings.evaluator.model_copy(update={"epochs": epochs})
        model = untrained_evaluator(train, features, shorter)
        # A real run resumes with its own seed, which gives it the same fixed projections.
        model.ensemble.directions.basis.normal_(generator=torch.Generator().manual_seed(0))
        fit_evaluator(model, train[1:], tune, 0, checkpoint=checkpoint)
        return dict(model.named_parameters()), model.curves

    fitted(0, 5, checkpoint)
    assert saved_step(checkpoint) == 40
    torch.testing.assert_close(fitted(1, 6, checkpoint), fitted(0, 6), rtol=0, atol=0)


def test_refining_that_overfits_is_undone(trial, alone):
    """With this seed, a late check wins by a hair and refining then raises the loss by 3%."""
    *data, settings = trial.arguments
    unlucky = train_evaluator(*data, settings.model_copy(update={"seed": 5}))
    assert trial.quality(unlucky)[0] == pytest.approx(trial.quality(alone)[0], rel=0.01)


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("shards", [1, 3])
def test_workers_share_whole_lists_evenly(trial, shards, size):
    files = trial.arguments[0][:shards]
    parts = [pl.concat(Workers(rank, size).own_rows(files)) for rank in range(size)]
    rows = pl.read_parquet(files)
    assert pl.concat(parts).equals(rows)
    assert sum(part["list_id"].n_unique() for part in parts) == rows["list_id"].n_unique()
    longest = rows["list_id"].unique_counts().max()
    assert all(abs(part.height - rows.height / size) <= longest for part in parts)


def test_a_node_that_cannot_start_is_named(trial, tmp_path):
    settings = DistributedSettings(workers=1, other_nodes=[[str(tmp_path / "absent")]])
    with pytest.raises(EvalgenError, match=r"absent.*distributed\.other_nodes"):
        train_on_workers(*trial.arguments, settings, tmp_path)


def test_other_nodes_need_workers():
    with pytest.raises(ValidationError, match="other_nodes needs workers"):
        DistributedSettings(other_nodes=[["env"]])
