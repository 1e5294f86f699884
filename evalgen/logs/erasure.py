"""Where a user's data lies, and how it is taken out."""

import shutil
from contextlib import suppress
from pathlib import PurePath

from pydantic_core import from_json

from evalgen.logs import sql
from evalgen.logs.parsing.events import dialect_of
from evalgen.logs.parsing.layouts import role_of
from evalgen.logs.parsing.table import RawColumn, RawTable
from evalgen.project import Project

_DERIVED_FROM_ROWS = ("datasets", "histories", "checkpoints", "studies")
"""The folders under `state/` that hold users' rows."""


def erased_lines(table: RawTable, path: str) -> str | None:
    """SQL for whether a line of a copy is an erased user's, if any is. Notes their lists too."""
    db, rows = table.db, table.copy.rows
    if not sql.has_values(db, "kept.erased_users", "digest"):
        return None
    user, list_id = _owners(table, path)
    theirs = f"sha256({user}) IN (FROM kept.erased_users)"
    db.execute(f"""
        INSERT INTO kept.erased_lists
        SELECT {list_id} FROM {rows} WHERE {theirs} AND {list_id} IS NOT NULL
        EXCEPT FROM kept.erased_lists""")
    erased = f"coalesce({theirs} OR {list_id} IN (FROM kept.erased_lists), false)"
    return erased if sql.one(db, f"SELECT count(*) FROM {rows} WHERE {erased}") else None


def delete_derived_rows(project: Project) -> None:
    for folder in (project.state / name for name in _DERIVED_FROM_ROWS):
        if folder.exists():
            shutil.rmtree(folder)


def blank_served_lists(project: Project, users: set[str]) -> None:
    """Overwrite users' lines in the service's logs with spaces, which disturbs no writer."""
    for path in (project.logs / "served").rglob("*.jsonl"):
        with path.open("rb") as lines, path.open("r+b") as file:
            for line in lines:
                with suppress(ValueError):
                    if from_json(line, allow_partial=True).get("user_id") in users:
                        file.seek(lines.tell() - len(line))
                        file.write(b" " * len(line.removesuffix(b"\n")))


def _owners(table: RawTable, path: str) -> tuple[str, str]:
    """SQL for the user and the list that a line of the copy belongs to."""
    user, lists = table.find("user_id"), [table.find("list_id")]
    if dialect_of(table) == "metarank":
        user, lists = table.named("user"), [table.named("ranking"), table.named("id")]
    elif role_of(PurePath(path), table.settings) == "users":
        user = user or table.named("id")
    ids = ", ".join((raw or RawColumn("NULL")).text for raw in lists)
    return (user or RawColumn("NULL")).text, f"coalesce({ids})"
