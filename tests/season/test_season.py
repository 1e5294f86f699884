"""The short form of the season, in a process of its own, as it needs its own mounts and clock."""

import os
import subprocess
import sys

import pytest

from harness.season.machine import lacking
from harness.servers import CHECKOUT


def test_a_short_season_passes_every_check():
    if why := lacking():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    command = [sys.executable, "-m", "benchmarks.season", "--short"]
    season = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert season.returncode == 0, season.stdout + season.stderr
    assert "Every check passed." in season.stdout
