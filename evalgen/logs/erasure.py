"""Where a user's data lies. `storage/erased.py` takes it out of a copy."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BufferedReader
from pathlib import Path

import pyarrow as pa
from pydantic_core import from_json

from evalgen.features.spelling import spelled
from evalgen.logs import sql
from evalgen.logs.formats.source import COMPRESSIONS
from evalgen.logs.parsing.table import REASON_COLUMN
from evalgen.logs.sources import find_logs
from evalgen.logs.storage.archive import Archive
from evalgen.logs.storage.erased import has_traces
from evalgen.logs.storage.intake import changed_files
from evalgen.logs.storage.withdrawn import begins_withdrawn, note_withdrawn
from evalgen.project import Project
from evalgen.store import written_aside

_DERIVED_FROM_ROWS = ("datasets", "histories", "checkpoints", "studies", "health")
"""The folders under `state/` that hold users' rows, or name a user as a bot."""
_MENTIONS = "SELECT _file, part FROM mentions WHERE user_hash IN (SELECT hash(unnest(?)))"
_HOLDERS = f"""
    SELECT _file FROM ({_MENTIONS})
    UNION SELECT _file FROM logged WHERE list_id IN (FROM kept.erased_lists)
    UNION SELECT _file FROM clicks WHERE list_id IN (FROM kept.erased_lists)
    UNION SELECT _file FROM events WHERE list_id IN (FROM kept.erased_lists)"""
NAMED = """(
    SELECT list_id, user_id, _session FROM logged
    UNION ALL SELECT list_id, user_id, session_id FROM events)"""
"""The rows that say whose a list or a session is."""
_SUCCESSORS = f"""
    SELECT new.id FROM kept.files old JOIN kept.files new ON new.id > old.id
        AND (new.path = old.path OR list_contains(new.header, '{REASON_COLUMN}'))
    WHERE old.superseded AND old.id IN (SELECT unnest(?::INT[]))"""
_CLEAR = f"""
    SELECT path FROM kept.files JOIN tried ON id = _file WHERE refusal IS NULL
    EXCEPT SELECT path FROM kept.files WHERE (id, part) IN ({_MENTIONS})"""
_WITH_EVENTS = "SELECT path FROM kept.files WHERE list_contains(header, 'outcome')"


def sessions_of(db: sql.Database, ids: list[str]) -> list[str]:
    """The visits whose anonymous lists go too, named as visitors.

    They are those in which only these users signed in, and the `ids` that are no user's.
    """
    return sql.column(
        db,
        f"""WITH asked AS (SELECT unnest(?::VARCHAR[]) AS id)
        SELECT visitor_of(NULL, _session) FROM {NAMED}
        WHERE _session IN (SELECT _session FROM {NAMED} WHERE user_id IN (FROM asked))
        GROUP BY _session HAVING bool_and(user_id IN (FROM asked)) FILTER (user_id IS NOT NULL)
        UNION SELECT visitor_of(NULL, id) FROM asked ANTI JOIN {NAMED} ON id = user_id
        WHERE sha256(id) NOT IN (FROM kept.erased_users)""",
        ids,
    )


def erase_from_copies(archive: Archive, users: list[str]) -> None:
    """Only those that hold the erased users or their lists, or may, are opened.

    Refused copies and those that a query reads are left untried, and lose the users when they are
    next read. A superseded one then comes back whole, so what replaces its rows must follow it.
    """
    db, copies = archive.db, archive.copies
    holders = set(sql.column(db, _HOLDERS, users))
    unloaded = set(sql.column(db, "SELECT _file FROM tried WHERE refusal IS NOT NULL"))
    for file in sql.column(db, "SELECT _file FROM mentions WHERE user_hash IS NULL"):
        if file in holders or has_traces(copies.table_of(file), copies.entry(file, "path")):
            unloaded.add(file)
    unloaded.update(sql.column(db, _SUCCESSORS, [*unloaded]))
    if unloaded:
        archive.unload([*unloaded])
    if holders := holders - unloaded:
        archive.erase_from([*holders])


def delete_derived_rows(project: Project) -> None:
    for folder in (project.state / name for name in _DERIVED_FROM_ROWS):
        if folder.exists():
            shutil.rmtree(folder)


def blank_served_lists(project: Project, archive: Archive, users: list[str]) -> None:
    """Overwrite users' lines in the service's logs with spaces, which disturbs no writer.

    A file is not opened if it was ingested as it is now, and did not hold them.
    """
    files, wanted = find_logs([project.logs / "served"], project.root).files, set(users)
    clear = set(sql.column(archive.db, _CLEAR, users))
    clear -= {file.name for file in changed_files(archive, files)}
    clear -= set(sql.column(archive.db, _WITH_EVENTS))
    lists = set(sql.column(archive.db, "FROM kept.erased_lists"))
    withdrawn = set(sql.column(archive.db, "SELECT digest FROM kept.withdrawn"))
    for file in (file for file in files if file.format == "json" and file.name not in clear):
        is_withdrawn = bool(withdrawn) and (
            file.digest(file.path) in withdrawn or begins_withdrawn(archive.db, file, file.path)
        )
        _blank(file.path, partial(_is_theirs, users=wanted, lists=lists))
        if is_withdrawn:  # It is to stay so, although its content has changed.
            note_withdrawn(archive.db, file, file.path)


def _blank(path: Path, is_theirs: Callable[[bytes], bool]) -> None:
    if compression := COMPRESSIONS.get(path.suffix.lower()):
        with written_aside(path) as aside, pa.output_stream(aside, compression) as output:
            for line in BufferedReader(pa.input_stream(path, compression)):
                output.write(b"\n" if is_theirs(line) else line)
        return
    with path.open("rb") as lines, path.open("r+b") as file:
        for line in (line for line in lines if is_theirs(line)):
            file.seek(lines.tell() - len(line))
            file.write(b" " * len(line.removesuffix(b"\n")))


def _is_theirs(line: bytes, users: set[str], lists: set[str]) -> bool:
    """An order's id names its customer in the shop's own database."""
    with suppress(ValueError, AttributeError):
        event = from_json(line, allow_partial=True)
        if event.get("event") == "outcome" and event.get("list_id") in lists:
            return True
        for key, prefix in (("user_id", ""), ("session_id", "session ")):  # as `visitor_of` has it
            if event.get(key) is not None and (found := spelled(str(event[key]))):
                return prefix + found in users
    return False
