"""Where a user's data lies. `storage/erased.py` takes it out of a copy."""

import shutil
from contextlib import suppress

from pydantic_core import from_json

from evalgen.features.spelling import spelled
from evalgen.logs import sql
from evalgen.logs.parsing.table import REASON_COLUMN
from evalgen.logs.sources import find_logs
from evalgen.logs.storage.archive import Archive
from evalgen.logs.storage.erased import names_erased
from evalgen.logs.storage.intake import changed_files
from evalgen.project import Project

_DERIVED_FROM_ROWS = ("datasets", "histories", "checkpoints", "studies", "health")
"""The folders under `state/` that hold users' rows, or name a user as a bot."""
_MENTIONS = "SELECT _file, part FROM mentions WHERE user_hash IN (SELECT hash(unnest(?)))"
_HOLDERS = f"""
    SELECT _file FROM ({_MENTIONS})
    UNION SELECT _file FROM logged WHERE list_id IN (FROM kept.erased_lists)
    UNION SELECT _file FROM clicks WHERE list_id IN (FROM kept.erased_lists)
    UNION SELECT _file FROM tried WHERE refusal IS NOT NULL"""
_SUCCESSORS = f"""
    SELECT new.id FROM kept.files old JOIN kept.files new ON new.id > old.id
        AND (new.path = old.path OR list_contains(new.header, '{REASON_COLUMN}'))
    WHERE old.id IN (SELECT unnest(?::INT[]))"""
_CLEAR = f"""
    SELECT path FROM kept.files JOIN tried ON id = _file WHERE refusal IS NULL
    EXCEPT SELECT path FROM kept.files WHERE (id, part) IN ({_MENTIONS})"""


def copies_to_reload(archive: Archive, users: list[str]) -> list[int]:
    """Those that hold the erased users or their lists, or may.

    A query's result comes back whole, so the copies that replace some of its rows are needed too.
    """
    db = archive.db
    files = set(sql.column(db, _HOLDERS, users))
    queried = set(sql.column(db, "SELECT _file FROM mentions WHERE user_hash IS NULL"))
    files |= {file for file in queried - files if names_erased(archive.copies.table_of(file))}
    return [*files, *sql.column(db, _SUCCESSORS, [*files & queried])]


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
    for path in (f.path for f in files if f.path.suffix == ".jsonl" and f.name not in clear):
        with path.open("rb") as lines, path.open("r+b") as file:
            for line in lines:
                with suppress(ValueError):
                    user = from_json(line, allow_partial=True).get("user_id")
                    if user and spelled(str(user)) in wanted:
                        file.seek(lines.tell() - len(line))
                        file.write(b" " * len(line.removesuffix(b"\n")))
