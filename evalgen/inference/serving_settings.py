"""`[serving]`: how the service treats traffic."""

from evalgen.inference.schema import Strict


class ServingSettings(Strict):
    pass
