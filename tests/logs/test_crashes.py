"""A killed ingest and a full disk lose and double nothing."""

import resource
import signal
import subprocess
import sys

import pytest

from tests.logs.samples import FEATURES, LINES, csv_of

# Kills itself when the function that it is given returns.
DOOMED = """
import os, signal, sys
from evalgen.logs.warehouse import Warehouse
from evalgen.project import Project

def watch(frame, event, _):
    if event == "return" and frame.f_code.co_name == sys.argv[2]:
        os.kill(os.getpid(), signal.SIGKILL)

sys.setprofile(watch)
with Warehouse.open(Project.find(sys.argv[1])) as warehouse:
    warehouse.ingest()
"""


@pytest.fixture
def half_loaded(shop):
    """A file has been read and is gone; another has been read and has grown since."""
    gone = shop.drop("a.csv", csv_of(LINES[:40]))
    shop.drop("b.csv", csv_of(LINES[40:80]))
    shop.ingest().drop("b.csv", csv_of(LINES[61:]) + csv_of(LINES[60:61]))
    gone.unlink()
    return shop


def test_sigkill_after_each_step(half_loaded, clean):
    shop = half_loaded
    shop.configure(FEATURES + '[logs]\ndecimal = "."')
    for step in ("create_tables", "settle", "_drop_lines", "take_in"):
        ended = subprocess.run([sys.executable, "-B", "-c", DOOMED, shop.root, step], check=False)
        assert ended.returncode == -signal.SIGKILL
    assert (shop.ingest().totals, shop.version) == (clean.totals, clean.version)
    assert len(list((shop.root / "state/warehouse/copies").iterdir())) == 3


@pytest.mark.parametrize("step", ["take_in", "save_index"])
def test_sigkill_and_then_the_loss_of_the_database(step, half_loaded, clean):
    ended = subprocess.run(
        [sys.executable, "-B", "-c", DOOMED, half_loaded.root, step], check=False
    )
    assert ended.returncode == -signal.SIGKILL
    (half_loaded.root / "state/warehouse/warehouse.duckdb").unlink()
    assert (half_loaded.ingest().totals, half_loaded.version) == (clean.totals, clean.version)


@pytest.mark.parametrize("largest_file", [1000, 4000])
def test_writes_that_fail(largest_file, half_loaded, clean):
    ended = subprocess.run(
        [sys.executable, "-B", "-m", "orchestration.cli", "ingest", "--project", half_loaded.root],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert ended.returncode == 1
    assert "File too large" in ended.stderr
    assert "Traceback" not in ended.stderr and "Refused" not in ended.stderr
    assert (half_loaded.ingest().totals, half_loaded.version) == (clean.totals, clean.version)
