"""What to serve: the live release, the fields that callers may send, and `[serving]`."""

from evalgen.ranking.request import Fields
from evalgen.schema.columns import Strict
from evalgen.settings.serving import ServingSettings


class DeploymentSpec(Strict):
    """A project's changes with its files. A bento holds a fixed one."""

    settings: ServingSettings = ServingSettings()
    fields: Fields = Fields()
    live: str | None = None
    previous: str | None = None
    """With nothing live, the release whose catalogue and list length still apply."""

    @property
    def releases(self) -> set[str]:
        """Those that rank some traffic."""
        return self.settings.named_releases | ({self.live} if self.live else set())
