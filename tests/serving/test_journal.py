import resource
import signal
from contextlib import contextmanager

from serving import journal
from tests.serving.helpers import events


def click(list_id):
    return {"list_id": list_id, "item_id": "i"}


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_line_that_does_not_fit_spoils_no_other_and_is_written_when_it_does(tmp_path):
    log = journal.Journal(tmp_path)
    assert log.clicked(click("first"))
    with files_limited_to(500):
        assert not log.clicked(click("long" * 200))
        log.flush()
    assert log.clicked(click("last"))
    assert "No space" in log.fault
    log.flush()
    assert [event["list_id"] for event in events(tmp_path)] == ["first", "last", "long" * 200]
    assert not log.fault


def test_only_so_many_lines_wait(tmp_path, monkeypatch):
    monkeypatch.setitem(journal.BACKLOG_BYTES, "feedback", 2500)
    log = journal.Journal(tmp_path)
    with files_limited_to(500):
        for letter in "abc":
            log.clicked(click(letter * 1000))
    log.flush()
    assert [event["list_id"][0] for event in events(tmp_path)] == ["a", "b"]


def test_workers_never_share_a_file(tmp_path):
    for worker in "ab":
        journal.Journal(tmp_path).clicked(click(worker))
    assert len([*tmp_path.glob("served/*")]) == 2


def test_what_was_written_is_flushed_once_even_if_a_file_has_gone(tmp_path, monkeypatch):
    log, flushed, flush = journal.Journal(tmp_path), [], journal.flush
    monkeypatch.setattr(journal, "flush", lambda path: (flush(path), flushed.append(path)))
    log.clicked(click("moved away"))
    next(log.folder.iterdir()).unlink()
    log.writer = "other"
    log.clicked(click("kept"))
    log.flush()
    log.flush()
    assert sorted(flushed) == [log.folder, *log.folder.iterdir()]
