"""`[nightly]`: when the run starts, what it keeps, and whom it tells."""

from pydantic import Field

from evalgen.inference.schema import Strict


class NightlySettings(Strict):
    hour: int = Field(3, ge=0, le=23)
