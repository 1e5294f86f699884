"""Files under `state/` that are lost or damaged. `benchmarks.damage` gives each a night alone."""

import shutil

import pytest

from assets.instance import opened
from evalgen.errors import EvalgenError
from evalgen.project import Project
from evalgen.releases.data_steps import ingest
from evalgen.releases.lineage import OutOfDate, with_upstream
from evalgen.releases.record import Record, evidence_file, read_evidence
from evalgen.releases.rollback import roll_back
from evalgen.releases.tracking import track
from evalgen.releases.tracking.connection import Tracker
from evalgen.releases.tracking.nights import queue_night, queued_nights
from evalgen.reports.nightly import publish
from evalgen.store import SEAL, damaged_file
from harness.damage import DAMAGES, corrupt, files_of, night_after, one_of_each_kind, restored
from tests.pipeline.helpers import evalgen, status

TRIED_ALONE = ("record.json", "warehouse", "dagster/dagster.yaml")


def each_damage(file):
    """The file is put back after each."""
    content = file.read_bytes()
    for damage in DAMAGES.values():
        damage(file)
        yield
        file.write_bytes(content)


def test_damage_to_each_derived_file_is_seen_and_nothing_is_built_on_it(released):
    used = with_upstream(released, ["live_release"])
    in_use = [getattr(artifact, "folder", None) for artifact in used.values()]
    seals = [*released.state.glob(f"*/*{SEAL}")]
    assert {seal.with_suffix("") for seal in seals} >= {*in_use} - {None, used["bento"].folder}
    for seal in seals:
        folder = seal.with_suffix("")
        for file in (file for file in files_of(released) if folder in file.parents):
            for _ in each_damage(file):
                assert damaged_file(folder) == file
                if folder in in_use:
                    with pytest.raises(OutOfDate, match=file.name):
                        with_upstream(released, ["live_release"])
    for asset in used:
        for _ in each_damage(released.state / f"assets/{asset}.json"):
            with pytest.raises(OutOfDate, match=asset):
                with_upstream(released, ["live_release"])


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_night_heals_a_file_of_each_kind(released, damage):
    """Folders with a seal are damaged only one way, as the test above sees every way alike."""
    track(released)  # MLflow follows the copy.
    kinds = one_of_each_kind(released)
    files = [file for kind, file in kinds.items() if not kind.startswith(TRIED_ALONE)]
    sealed = {seal.parent for seal in released.state.glob(f"*/*{SEAL}")}
    if damage != "corrupted":
        files = [file for file in files if sealed.isdisjoint(file.parents)]
    files = [file for file in files if file.suffix != SEAL]
    assert night_after(released, DAMAGES[damage], *files) == "healed"
    assert not any(damaged_file(seal.with_suffix("")) for seal in released.state.glob(f"*/*{SEAL}"))


def test_damage_to_a_kept_file_is_named_with_the_cure_and_nothing_is_deleted(released):
    record, log, before = Record.read(released), released.logs / "first.parquet", files_of(released)
    uses = {
        "record.json": lambda: status(released),
        f"releases/{record.live_release.name}/manifest.json": lambda: roll_back(
            released, record.live_release.name
        ),
        f"evaluators/{record.champion.name}/model/weights.safetensors": lambda: evalgen(
            released, "forecast", log, log
        ),
    }
    for path, use in uses.items():
        for _ in each_damage(file := released.state / path):
            with pytest.raises(EvalgenError, match=f"{file.name}.*Restore it from a backup"):
                use()
    assert files_of(released) == before


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_warehouse_heals_or_names_the_damaged_file(released, damage):
    before, kinds = ingest(released), one_of_each_kind(released)
    for file in (file for kind, file in kinds.items() if kind.startswith("warehouse")):
        with restored(released):
            DAMAGES[damage](file)
            try:
                after = ingest(released)
            except EvalgenError as error:
                assert file.name in str(error)
            else:
                assert (after.id, after.totals) == (before.id, before.totals)


def test_mlflow_gets_back_a_deleted_experiment_and_a_damaged_model_and_drops_a_lost_night(released):
    track(released)
    tracker = Tracker(released)
    tracker.client.delete_experiment(tracker.experiment)
    assert track(released)
    assert len(tracker.client.search_runs([tracker.experiment])) == 2
    [file] = released.state.glob("mlflow/**/MLmodel")
    content = file.read_bytes()
    corrupt(file)
    assert track(released)
    assert file.read_bytes().startswith(content[:200])
    queue_night(released, read_evidence(released).model_copy(update={"reason": "Another."}))
    [night] = queued_nights(released)
    corrupt(night / "night.json")
    assert track(released) and not queued_nights(released)


def test_the_store_of_an_older_mlflow_is_migrated_with_its_runs(released):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    command.downgrade(_get_alembic_config(f"sqlite:///{released.state}/mlflow/mlflow.db"), "-1")
    tracker = Tracker(released)
    assert len(tracker.client.search_runs([tracker.experiment])) == 2


def test_a_project_whose_name_is_no_url_keeps_everything_inside_it(released, tmp_path):
    project = Project(shutil.move(released.root, tmp_path / "a%20b why?#"))
    result = evalgen(project, "rollback", "incoming")
    assert (result.exit_code, "Warning" in result.stderr) == (0, False)
    assert [*tmp_path.iterdir()] == [project.root]
    with opened(project) as instance:
        assert len(instance.get_run_records()) == 2
    tracker = Tracker(project)
    runs = tracker.client.search_runs([tracker.experiment])
    assert len(runs) == 2 and all(tracker.client.list_artifacts(run.info.run_id) for run in runs)


@pytest.mark.parametrize("lost", [True, False])
def test_without_its_record_a_project_stops_until_a_rollback_names_what_is_live(released, lost):
    before, file = Record.read(released), released.state / "record.json"
    name = before.live_release.name
    file.unlink() if lost else file.write_text(file.read_text()[:40])
    for command in ("status", "run"):
        with pytest.raises(EvalgenError, match=f"record.json is (?s:.*){name}, incoming"):
            evalgen(released, command)
    evalgen(released, "rollback", name)
    after, same = Record.read(released), {"name", "live", "champion"}
    assert after.model_dump(include=same) == before.model_dump(include=same)
    [old], [new] = before.releases, after.releases
    assert new.model_dump(exclude={"created"}) == old.model_dump(exclude={"created"})


@pytest.mark.parametrize("file", ["step.onnx", "manifest.json"])
def test_status_check_names_a_damaged_release(released, file):
    name = status(released)["release"]
    with (released.releases / name / file).open("ab") as content:
        content.write(b" ")
    result = evalgen(released, "status", "--check")
    assert result.exit_code == 1 and f"{name} is damaged: {file}" in result.stdout


def test_the_report_does_without_the_evidence_of_an_earlier_release(released):
    evidence_file(released, status(released)["release"]).write_text("")
    held = read_evidence(released).model_copy(update={"outcome": "held"})
    evidence_file(released).write_text(held.model_dump_json())
    assert "was held" in publish(released)[0].read_text()
