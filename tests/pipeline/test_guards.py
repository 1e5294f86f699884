"""Each guard is in the path that a night takes, and not only right by itself."""

import json

import polars as pl
import pytest

from evalgen import store
from evalgen.datasets.folds import NO_FOLD
from evalgen.errors import EvalgenError
from evalgen.evaluation import offline, release_check
from evalgen.models import export
from evalgen.ranking.ranker import Ranker
from evalgen.releases.evaluators import StoredEvaluator
from evalgen.releases.lineage import latest
from evalgen.releases.record import Record
from evalgen.releases.rollback import roll_back
from tests.pipeline.helpers import configure, night


def test_a_test_is_predicted_only_by_the_member_that_left_it_out(held):
    asked = set()

    class Watched:
        def predict(self, rows, member=None):
            asked.update((test, member) for test in rows["experiment"].unique())
            return {"click": baseline.predict(rows)}

    train = latest(held, "list_datasets").dataset.train
    baseline = offline.PositionBaseline.fit(train, held.settings.features)
    seen_by_all, *blind = latest(held, "evaluator").stored.folds.items()
    folds = dict(blind) | {seen_by_all[0]: NO_FOLD}
    gate = latest(held, "ab_results").history.gate(Watched().predict, folds, baseline)
    assert asked == set(blind)
    assert list(gate.left_out) == [seen_by_all[0]]


def test_a_champion_is_not_judged_on_lists_that_it_saw(released):
    champion = StoredEvaluator(released.root / Record.read(released).champion.folder)
    dataset = latest(released, "list_datasets").dataset
    rows = pl.read_parquet(dataset.train + dataset.tune + dataset.gate)
    assert champion.unseen(rows).equals(pl.read_parquet(dataset.gate))


def test_an_evaluator_that_fails_an_offline_check_is_not_promoted(held, monkeypatch):
    store.sweep(held.state / "assessments", keep=[])
    with_predictions = offline.with_predictions
    monkeypatch.setattr(
        offline,
        "with_predictions",
        lambda *given: with_predictions(*given).with_columns(pl.col("predicted") / 2),
    )
    evidence = night(held, allow_unvalidated=True)
    assert evidence.reason.startswith("An offline check failed")
    assert (evidence.release, Record.read(held).champion) == (None, None)


def test_a_ranker_that_the_judge_refuses_is_not_released(released, monkeypatch):
    store.sweep(released.state / "release_checks", keep=[])
    with Record.editing(released) as record:
        record.live, record.releases = None, []
    search = Ranker.search

    def worst_first(*given):
        return (best := search(*given))._replace(order=best.order[::-1])

    monkeypatch.setattr(Ranker, "search", worst_first)
    evidence = night(released)
    assert evidence.reason.startswith("The release check failed")
    assert evidence.release is None


def test_an_export_that_disagrees_with_torch_is_not_released(released, monkeypatch):
    store.sweep(released.state / "rankers", keep=[])
    export_graphs = export.export_graphs

    def then_change_a_weight(evaluator, generator):
        graphs = export_graphs(evaluator, generator)
        for weight in evaluator.parameters():
            weight.data += 0.1
        return graphs

    monkeypatch.setattr(export, "export_graphs", then_change_a_weight)
    with pytest.raises(EvalgenError, match="disagrees with torch"):
        night(released)


def test_a_release_file_that_changed_but_still_parses_is_refused(released):
    folder = released.root / Record.read(released).live
    catalogue = json.loads((folder / "catalogue.json").read_bytes())
    catalogue["item_ids"].reverse()
    (folder / "catalogue.json").write_text(json.dumps(catalogue))
    with pytest.raises(EvalgenError, match=r"catalogue\.json is missing or has changed"):
        Ranker.load(folder)


def test_a_rollback_brings_back_the_evaluator_that_pruning_spared(released, monkeypatch):
    first = Record.read(released).champion
    with Record.editing(released) as record:
        record.champion = None  # so that the next one is unopposed
    monkeypatch.setattr(release_check, "TOLERANCE", 1)
    assert night(configure(released, training={"seed": 1})).outcome == "released"
    assert Record.read(released).champion.name != first.name
    roll_back(released)
    assert Record.read(released).champion == first
    assert StoredEvaluator(released.root / first.folder).model.members == 3


def test_a_change_to_sql_is_a_new_version_of_the_code(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "__file__", str(tmp_path / "store.py"))
    before = store.code_version.__wrapped__()
    (tmp_path / "macros.sql").write_text("SELECT 1")
    assert store.code_version.__wrapped__() != before
