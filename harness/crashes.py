"""Ways to disturb a run, and checks that nothing was lost."""

import json
import multiprocessing
import os
import re
import resource
import sys
from multiprocessing.connection import Connection
from threading import Timer
from typing import Any

import evalgen
from evalgen.project import Project
from evalgen.simulation.truth import fresh_requests
from harness.projects import LISTS, MORE_LISTS, SLOTS, WORLD
from orchestration import cli

RUN = ("run", "--allow-unvalidated")
PRELOADED = [
    "orchestration.execute", "evalgen.reports.plots", "serving.bento", "harness.crashes",
    "great_expectations", "mlflow", "evalgen.study.comparison", "tea_tasting", "sklearn.metrics",
]  # fmt: skip


class Command:
    """An `evalgen` command in a process of its own, forked from one that has done the imports."""

    def __init__(self, project: Project, *arguments: str, full_disk_after: float | None = None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        reader, writer = context.Pipe(duplex=False)
        line = ["evalgen", *arguments, "--project", str(project.root)]
        self.process = context.Process(target=_main, args=(line, writer, full_disk_after))
        self.process.start()
        writer.close()
        self.output = os.fdopen(os.dup(reader.fileno()))

    def wait(self) -> str:
        with self.output:
            text = self.output.read()
        self.process.join()
        assert "Traceback" not in text, text
        return text

    def finish(self) -> str:
        text = self.wait()
        assert self.process.exitcode == 0 and "Warning" not in text, text
        return text

    def result(self) -> dict[str, Any]:
        """The JSON that follows any messages."""
        text = self.finish()
        return json.loads(text[text.index("{") :])


def _main(line: list[str], output: Connection, full_disk_after: float | None) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    if full_disk_after is not None:  # from then on, every write to a file fails
        timer = Timer(full_disk_after, resource.setrlimit, [resource.RLIMIT_FSIZE, (0, 0)])
        timer.daemon = True
        timer.start()
    sys.argv = line
    cli.main()


def kill(project: Project, after: float) -> str:
    run = Command(project, *RUN)
    run.process.join(after)
    run.process.kill()
    said = run.wait().splitlines()[-1:]
    return f"exit {run.process.exitcode}, after {said}"


def fill_disk(project: Project, after: float) -> str:
    run = Command(project, *RUN, full_disk_after=after)
    said = run.wait().splitlines()[-1]
    return f"exit {run.process.exitcode}, {said[:120]}"


def run_twice(project: Project) -> str:
    texts = [run.finish() for run in [Command(project, *RUN), Command(project, *RUN)]]
    outcomes = sorted(re.findall(r"^(Released|Unchanged)\.", "".join(texts), re.M))
    assert outcomes == ["Released", "Unchanged"], texts
    return " and ".join(outcomes)


def check_serving(project: Project, had_release: bool) -> None:
    """`status` answers, and what it calls live ranks a request."""
    live = Command(project, "status", "--json").result()["release"]
    assert live or not had_release
    if live:
        [request] = WORLD.bodies(fresh_requests(WORLD, 1))
        answer = evalgen.load(project.root).rank(request)
        assert (answer["release"], len(answer["items"])) == (live, SLOTS)


def check_totals(project: Project) -> None:
    totals = Command(project, "ingest", "--json").result()
    assert (totals["lists"], totals["rows"]) == (LISTS + MORE_LISTS, SLOTS * (LISTS + MORE_LISTS))
