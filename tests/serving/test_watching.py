import sys
from contextlib import closing

import psutil
import pytest

from serving import watching
from serving.watching import Watcher
from tests.serving.helpers import eventually

LOOK = """
import os, pathlib, signal, sys, time
import orchestration
root = pathlib.Path(sys.argv[-1])
(root / "busy").mkdir()
while not os.getpriority(os.PRIO_PROCESS, 0):
    time.sleep(0.01)
print("looked", flush=True)
if (root / "looked").exists():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    (root / "pid").write_text(str(os.getpid()))
    (root / "stuck").touch()
    time.sleep(600)
(root / "looked").touch()
(root / "busy").rmdir()
sys.exit(1)
"""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    for name in ("FIRST_SECONDS", "EVERY_SECONDS", "STOP_SECONDS"):
        monkeypatch.setattr(watching, name, 0.05)


def test_looks_take_turns_and_none_is_left_behind(tmp_path, monkeypatch, capfd):
    (tmp_path / "orchestration.py").write_text("raise RuntimeError('this is not evalgen')")
    monkeypatch.chdir(tmp_path)
    with closing(Watcher(tmp_path, [sys.executable, "-c", LOOK]).start()):
        eventually((tmp_path / "stuck").exists)
        look = psutil.Process(int((tmp_path / "pid").read_text()))
        assert look.nice() >= watching.NICENESS
    assert not look.is_running()
    assert capfd.readouterr() == ("looked\nlooked\n", "")


def test_a_look_that_cannot_start_is_reported_and_tried_again(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(watching, "say", said.append)
    with closing(Watcher(tmp_path, [tmp_path / "missing"]).start()):
        eventually(lambda: len(said) > 1)
    assert "could not be started" in said[0]
