"""docs/settings.md is made from the code: `python -m tests.docs.test_settings_page` rewrites it."""

from datetime import date
from pathlib import Path
from typing import get_args

from pydantic import BaseModel
from pydantic_core import to_json

from evalgen.settings import Settings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
HEAD = """# Settings

Every key of `evalgen.toml`. All are optional, and an unknown key is an error. `NAME` stands for a
name of your own.

## `[objective]`

| Key | Default | Meaning |
|---|---|---|
| `NAME` | `click = 1` | What one unit of the [outcome](outcomes.md) of that name is worth. |
"""


def is_table(annotation):
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def shown(default):
    if default in (None, date.min, date.max) or default in ([], {}, frozenset()):
        return ""
    return f"`{to_json(default).decode()}`"


def sections(model, path):
    keys, below = [], []
    for name, field in model.model_fields.items():
        if is_table(field.annotation):
            below += sections(field.annotation, [*path, name])
        elif tables := list(filter(is_table, get_args(field.annotation))):
            below += sections(tables[0], [*path, name, "NAME"])
        elif path:
            assert field.description, f"{'.'.join([*path, name])} has no description"
            meaning = field.description.replace("|", "\\|")
            keys.append(f"| `{field.alias or name}` | {shown(field.default)} | {meaning} |\n")
    head = f"\n## `[{'.'.join(path)}]`\n\n| Key | Default | Meaning |\n|---|---|---|\n"
    return [head, *keys, *below] if keys else below


def page():
    return "".join([HEAD, *sections(Settings, [])])


def test_the_page_has_every_key_as_the_code_has_it():
    assert PAGE.read_text(encoding="utf-8") == page()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
