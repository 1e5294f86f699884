"""`[gate]`: which A/B tests count, and what may be released without them."""

from evalgen.inference.schema import Strict


class GateSettings(Strict):
    control: str = "control"
    allow_unvalidated: bool = False
