"""`evalgen ui` in a real terminal and a real browser, on a project that has never run."""

import os
import shutil
from urllib.parse import urlsplit

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from evalgen.errors import EvalgenError
from evalgen.simulation import simulate_logs
from harness.projects import WORLD, small_project
from harness.servers import EVALGEN, HOST, free_port
from orchestration.servers import Server
from tests.terminal import terminal

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
PATIENCE_MS = 120_000


@pytest.fixture
def page():
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not browser:
        advice = "The browser test needs Chromium on the PATH. On Debian: apt-get install chromium"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
    only_loopback = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser, args=[only_loopback])
        page = chromium.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page


@pytest.fixture
def project(tmp_path):
    """The better arm of each A/B test has lost half its clicks, so the gate will fail."""
    project = small_project(tmp_path / "my shop")
    rate = pl.col("click").mean()
    better = rate.over("experiment", "arm") > rate.over("experiment")
    lost = better & (pl.int_range(pl.len()) // 10 % 2 == 0)
    rows = simulate_logs(WORLD, 8000, tests=8, days=10).with_columns(click=pl.col("click") & ~lost)
    rows.write_parquet(project.logs / "first.parquet")
    (project.logs / "served").mkdir()
    (project.logs / "served" / "2024-01-01T00-a.jsonl").touch()  # Something to watch.
    (project.root / "assets.py").write_text("raise RuntimeError('this is not evalgen')")
    return project


def test_a_night_started_in_dagster_shows_its_failed_gate_there_and_in_mlflow(page, project):
    ports, hosts = (free_port(), free_port()), set()
    dagster = f"http://{HOST}:{ports[0]}"
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    python, *module = EVALGEN
    options = ["--dagster-port", ports[0], "--mlflow-port", ports[1]]
    with terminal([python, "-P", *module, "ui", *options], project.root, os.environ) as ui:
        ui.wait_until(lambda: "while this runs" in ui.output)
        ui.wait_until((project.state / "assets/warehouse.json").exists)  # by the sensor
        ui.wait_until((project.state / "watch" / "look.json").exists)
        page.goto(ui.link("/locations/"))
        page.get_by_role("button", name="Materialize all").click()
        ui.wait_until((project.reports / "nightly.html").exists)
        page.goto(f"{dagster}/runs")
        expect(page.get_by_text("outcome: held")).to_be_visible()
        expect(page.get_by_role("link", name="new_logs")).to_be_visible()
        expect(page.get_by_text("Success", exact=True)).to_have_count(2)

        page.goto(f"{dagster}/assets/nightly_report")
        page.get_by_role("row").filter(has_text="ab_gains").get_by_text("Show Markdown").click()
        expect(page.get_by_role("dialog").locator("img")).not_to_have_js_property("naturalWidth", 0)
        page.goto(f"{dagster}/assets/ab_gate?view=checks&checkDetail=agrees_with_ab_tests")
        expect(page.get_by_text("has the wrong sign")).to_be_visible()
        page.goto(f"{dagster}/assets/live_release?view=checks")
        expect(page.get_by_text("The A/B gate failed.")).to_be_visible()

        page.goto(f"{dagster}/assets/promoted_evaluator")
        expect(page.get_by_text("Never materialized")).to_be_visible()
        expect(page.get_by_text("gate.exclude").first).to_be_visible()

        page.goto(ui.link("/experiments/"))
        page.locator("a[href*='/runs/']").first.click()
        expect(page.get_by_text("ab_correlation").first).to_be_visible()

        ui.press_ctrl_c()
        ui.wait_until(lambda: "Stopping" in ui.output)
        ui.press_ctrl_c()
        assert ui.ended() == (0, [])
    assert hosts - {None} == {HOST}


def test_a_server_that_dies_is_reported_with_its_last_words(tmp_path):
    server = Server(["no_such_server"], free_port(), tmp_path, {})
    server.process.wait()
    with pytest.raises(EvalgenError, match=r"^no_such_server stopped: .*No module named"):
        server.answers()
