import pytest

from evalgen.errors import EvalgenError
from evalgen.store import SEAL, derive, refuse_newer, write_atomically, written_aside


def fill(folder):
    folder.mkdir()
    (folder / "part").write_text("new")


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    folder = tmp_path / "deep" / "result"
    with written_aside(folder) as aside:
        fill(aside)
        assert not folder.exists()
    assert list(folder.parent.iterdir()) == [folder]
    assert (folder / "part").read_text() == "new"


@pytest.mark.parametrize("write", [fill, lambda file: file.write_text("new")])
def test_a_failure_keeps_the_old_content_and_leaves_nothing_else(tmp_path, write):
    file = tmp_path / "record"
    write_atomically(file, "old")
    with pytest.raises(OSError, match="full"), written_aside(file) as aside:
        write(aside)
        raise OSError("full")
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_text() == "old"


def test_what_a_crash_left_is_not_part_of_the_next_try(tmp_path):
    with written_aside(tmp_path / "result") as aside:
        fill(aside)
    (tmp_path / "result").rename(aside)
    with written_aside(tmp_path / "result") as again:
        again.mkdir()
    assert list(tmp_path.rglob("*")) == [tmp_path / "result"]


def test_a_damaged_folder_stays_until_its_replacement_is_made(tmp_path):
    def fail(folder):
        raise OSError("full")

    def write(folder):
        (folder / "part").write_text("one")

    file = derive(tmp_path, "inputs", write) / "part"
    assert derive(tmp_path, "inputs", fail) == file.parent
    file.write_text("two")
    with pytest.raises(OSError, match="full"):
        derive(tmp_path, "inputs", fail)
    assert file.read_text() == "two"
    derive(tmp_path, "inputs", write)
    assert file.read_text() == "one"
    file.parent.with_suffix(SEAL).write_text("")
    with pytest.raises(OSError, match="full"):  # Nothing vouches for it now.
        derive(tmp_path, "inputs", fail)


def test_only_a_newer_format_is_refused():
    refuse_newer("The record", 1, 2)
    refuse_newer("The record", 2, 2)
    with pytest.raises(EvalgenError, match=r"The record has format 3.*up to format 2\. Upgrade"):
        refuse_newer("The record", 3, 2)
