import asyncio
import resource
import signal
from contextlib import contextmanager

import pytest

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


def test_a_line_that_does_not_fit_is_refused_and_spoils_no_other(tmp_path):
    log = journal.Journal(tmp_path)
    log.clicked(click("first"))
    with pytest.raises(OSError, match="No space"), files_limited_to(500):
        log.clicked(click("long" * 200))
    log.clicked(click("last"))
    assert [event["list_id"] for event in events(tmp_path)] == ["first", "last"]


def test_workers_never_share_a_file(tmp_path):
    for worker in "ab":
        journal.Journal(tmp_path).clicked(click(worker))
    assert len([*tmp_path.glob("served/*")]) == 2


def test_what_was_written_is_flushed_once_even_if_a_file_has_gone(tmp_path, monkeypatch):
    log, flushed, flush = journal.Journal(tmp_path), [], journal.flush
    monkeypatch.setattr(journal, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(journal, "flush", lambda path: (flush(path), flushed.append(path)))
    log.clicked(click("moved away"))
    next(log.folder.iterdir()).unlink()
    log.writer = "other"
    log.clicked(click("kept"))

    async def flush_all():
        flushing = asyncio.create_task(log.keep_flushing())
        while not flushing.done() and (log.unflushed or len(flushed) < 2):
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(flush_all(), 30))
    assert sorted(flushed) == [log.folder, *log.folder.iterdir()]
