"""The demo as a user runs it, and the manual's examples on its project."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from evalgen.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


def evalgen(folder, *arguments):
    command = [Path(sys.executable).with_name("evalgen"), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and "leaked" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A folder with a space in its name and modules of the user's own that are named like ours."""
    folder = tmp_path_factory.mktemp("my work")
    (folder / "assets").mkdir()
    for module in ("assets/__init__.py", "serving.py"):
        (folder / module).write_text("raise RuntimeError('this is not evalgen')")
    return folder, evalgen(folder, "demo")


def test_the_demo_ends_with_a_validated_release_that_wins_true_clicks(demo):
    folder, output = demo
    status = json.loads(evalgen(folder, "status", "--json", "--project", "evalgen-demo"))
    assert (status["outcome"], status["gate"]["verdict"]) == ("released", "passed")
    assert status["validated"]
    assert status["bento"]
    assert float(re.search(r"simulated users: (\S+)%", output)[1]) > 25


def test_score_gives_each_row_of_a_log_a_calibrated_probability(demo):
    folder, log = demo[0], "evalgen-demo/logs/simulated.parquet"
    evalgen(folder, "score", log, "--out", "scored.parquet", "--project", "evalgen-demo")
    scored = pl.read_parquet(folder / "scored.parquet")
    assert scored["item_id"].equals(pl.read_parquet(folder / log)["item_id"])
    halves = scored.group_by(pl.col("click_probability") > 0.15).agg(
        ratio=pl.sum("click") / pl.sum("click_probability")
    )
    assert halves["ratio"].to_list() == pytest.approx([1, 1], abs=0.15)


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples_run(demo, code, monkeypatch):
    monkeypatch.chdir(demo[0])
    exec(code, {})


@pytest.mark.parametrize("code", examples("toml"))
def test_toml_examples_are_valid_settings(code):
    assert Settings.model_validate(tomllib.loads(code)) != Settings()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
