"""What to serve: the live release, the fields that callers may send, and `[serving]`."""

from pathlib import Path
from typing import Self

from pydantic import Field

from evalgen.ranking.request import Fields
from evalgen.schema.columns import Strict
from evalgen.schema.live import Trial
from evalgen.settings.serving import ServingSettings

SPEC = "deployment.json"


class DeploymentSpec(Strict):
    """A project's changes with its files. A bento holds a fixed one."""

    settings: ServingSettings = ServingSettings()
    fields: Fields = Fields()
    outcomes: list[str] = Field([])
    """Those besides the click that the project declares."""
    live: str | None = None
    previous: str | None = None
    """With nothing live, the release whose catalogue and list length still apply."""
    trial: Trial | None = None
    """Only a service that follows a project runs one."""

    @property
    def releases(self) -> set[str]:
        """Those that rank some traffic, besides any that a trial is against."""
        return self.settings.named_releases | ({self.live} if self.live else set())

    def fixed_at(self, release: str | None) -> Self:
        """With one release for everyone."""
        previous = None if release else self.previous
        return self.model_copy(update={"live": release, "previous": previous, "trial": None})

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The one that was packed in a bento or an MLflow model, beside its releases."""
        return cls.model_validate_json((folder / SPEC).read_bytes())
