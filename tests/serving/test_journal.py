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
    assert log.feedback(click("first"))
    with files_limited_to(500):
        assert not log.feedback(click("long" * 200))
        log.flush()
    assert log.feedback(click("last"))
    assert "No space" in log.fault
    log.flush()
    assert [event["list_id"] for event in events(tmp_path)] == ["first", "last", "long" * 200]
    assert not log.fault


def test_only_so_many_lines_wait(tmp_path, monkeypatch):
    monkeypatch.setitem(journal.BACKLOG_BYTES, "feedback", 2500)
    log = journal.Journal(tmp_path)
    with files_limited_to(500):
        for letter in "abc":
            log.feedback(click(letter * 1000))
    log.flush()
    assert [event["list_id"][0] for event in events(tmp_path)] == ["a", "b"]


def test_workers_never_share_a_file(tmp_path):
    for worker in "ab":
        journal.Journal(tmp_path).feedback(click(worker))
    assert len([*tmp_path.glob("served/*")]) == 2


def test_what_was_written_is_flushed_once_even_if_a_file_has_gone(tmp_path, monkeypatch):
    log, flushed, flush = journal.Journal(tmp_path), [], journal.flush
    monkeypatch.setattr(journal, "flush", lambda path: (flush(path), flushed.append(path)))
    log.feedback(click("moved away"))
    next(log.folder.iterdir()).unlink()
    log.writer = "other"
    log.feedback(click("kept"))
    log.flush()
    log.flush()
    assert sorted(flushed) == [log.folder, *log.folder.iterdir()]


def test_a_refused_order_waits_only_if_its_resending_cannot_double_it(tmp_path):
    log, order = journal.Journal(tmp_path), {"outcome": "revenue", "value": 5}
    with files_limited_to(50):
        assert not log.feedback(click("no id") | order, click("id") | order | {"event_id": "1"})
    log.flush()
    assert [event["list_id"] for event in events(tmp_path)] == ["id"]
