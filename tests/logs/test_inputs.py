"""Awkward logs, through `init` and `ingest` with no setting edited."""

import json

import pytest

from evalgen.project import Project
from tests.logs.samples import INPUTS

CASES = json.loads((INPUTS / "expected.json").read_text())


@pytest.mark.parametrize("case", [case for case in CASES if "totals" in CASES[case]])
def test_totals(case, tmp_path, evalgen):
    code, _, said = evalgen("init", tmp_path, "--logs", INPUTS / case)
    assert code == 0
    code, out, _ = evalgen("ingest", "--json", "--project", tmp_path)
    assert (code, json.loads(out)) == (0, CASES[case]["totals"])
    features = {
        name.lower(): kind for name, kind in Project(tmp_path).settings.features.item.items()
    }
    assert features == {"price": "number"} | ({} if case == "events" else {"category": "category"})
    assert ("'dwell_seconds': it gives the outcome away" in said) == (case == "leaky-column")


def test_ambiguous_dates_are_refused_until_their_format_is_given(tmp_path, evalgen):
    init = ("init", tmp_path, "--logs", INPUTS / "ambiguous-dates")
    code, _, said = evalgen(*init)
    assert code == 1
    assert "timestamp column" in said and "logs.timestamp_format" in said
    assert evalgen(*init, "--timestamp-format", "%d/%m/%Y %H:%M")[0] == 0
    _, out, _ = evalgen("ingest", "--json", "--project", tmp_path)
    assert json.loads(out) == CASES["clean"]["totals"]
