"""Files under `state/` that are lost or damaged."""

import pytest

from evalgen.errors import EvalgenError
from evalgen.releases.record import Record
from tests.pipeline.helpers import evalgen, night, status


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


def test_results_that_were_emptied_are_worked_out_again(released):
    results = list(released.state.glob("*/*/result.json"))
    for file in (*results, *released.state.glob("assets/*")):
        file.write_text("")
    assert night(released).outcome == "unchanged"
    assert len(results) == 3 and all(file.read_text() for file in results)


def test_status_check_names_a_damaged_release(released):
    name = status(released)["release"]
    (released.releases / name / "step.onnx").write_bytes(b"")
    result = evalgen(released, "status", "--check")
    assert result.exit_code == 1 and f"{name} is damaged" in result.stdout
