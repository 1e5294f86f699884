"""A service on a full disk, beside another, and with its workers' folder deleted."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from evalgen.project import Project
from evalgen.releases.notices import notices
from evalgen.releases.record import Record
from harness.servers import EVALGEN, write_project
from serving import workers
from serving.following import FollowedProject
from tests.serving.callers import metric
from tests.serving.helpers import FEATURES, PLAIN, bodies, events, eventually, served

[BODY] = bodies(1)


@pytest.fixture
def disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Filling a disk needs the right to mount one.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(2**20))
    assert shutil.disk_usage(disk).free == 0


def run(project, *command):
    return subprocess.check_output([*EVALGEN, *command, "--project", project], text=True)


def folder_of(server):
    return Path(server.workers[0].environ()[workers.VARIABLE])


def test_on_a_full_disk_ranking_and_rollback_go_on_and_no_list_is_lost(make_project, disk):
    project = shutil.copytree(make_project(**PLAIN), disk / "project")
    with served(project, BENTOML_HOME=disk / "bentoml") as client:
        worker = client.server.workers
        fill(disk)
        ranked = [client.post("/rank", json=body).json() for body in bodies(20)]
        assert {response["release"] for response in ranked} == {"new"}
        assert metric(client, "evalgen_faults_total", kind="log") == 20
        eventually(lambda: "No space" in run(project, "status"))

        (project / "state" / "dagster").mkdir()
        assert "no release" in run(project, "rollback", "incoming")
        assert not any((project / "state" / "dagster").iterdir())
        eventually(lambda: client.post("/score", json=BODY).json()["release"] is None)

        (disk / "filler").unlink()
        eventually(lambda: not notices(Project(project)))
        assert client.server.workers == worker
    assert [e["list_id"] for e in events(project / "logs")] == [r["list_id"] for r in ranked]


def test_the_record_can_change_again_and_again_while_the_disk_stays_full(disk):
    write_project(disk, FEATURES, None)
    for number in range(20):
        with Record.editing(Project(disk)) as record:
            record.name = str(number) * 1000
        fill(disk)
        assert Record.read(Project(disk)).name == record.name


def test_two_services_keep_their_own_metrics_watch_and_notices(make_project):
    project = make_project(**PLAIN)
    with served(project) as first:
        first.post("/rank", json=BODY)
        with served(make_project(**PLAIN)) as second:
            for body in bodies(3):
                second.post("/rank", json=body)
            assert [metric(each, "evalgen_lists_total") for each in (first, second)] == [1, 3]
            folder = folder_of(second.server)
            second.server.process.terminate()
            assert (second.server.process.wait(60), folder.exists()) == (0, False)

        eventually((project / "state" / "watch" / "asked").exists)  # by `evalgen watch`

        shutil.rmtree(folder_of(first.server))
        eventually(lambda: first.get("/healthz").is_success)
        first.post("/rank", json=BODY)
        assert [metric(first, f"evalgen_{name}") for name in ("lists_total", "release")] == [1, 1]

        write_project(project, FEATURES, "new", serving={"holdout": "most"})
        eventually(lambda: "serving.holdout" in run(project, "status"))
        [said] = json.loads(run(project, "status", "--json"))["service"]
        assert said.startswith("Refused a change, and serving release new")
        write_project(project, FEATURES, "new", serving=PLAIN)
        eventually(lambda: not notices(Project(project)))
        write_project(project, FEATURES, "new", serving={"rules": {"max_per": {"colour": 1}}})
        eventually(lambda: notices(Project(project)))
    eventually(lambda: not notices(Project(project)))


def test_a_worker_that_starts_during_a_refusal_serves_what_the_others_do(
    make_project, monkeypatch, tmp_path
):
    project = make_project(holdout=0.25)
    monkeypatch.setenv("EVALGEN_PROJECT", str(project))
    monkeypatch.setenv(workers.VARIABLE, str(tmp_path))
    workers.note_spec(spec := FollowedProject().deployment.spec)
    write_project(project, FEATURES, "new", serving={"holdout": "most"})
    assert FollowedProject().deployment.spec == spec
