"""The two things that depend on how BentoML works inside, for want of a documented way.

tests/serving/test_bentoml_internals.py fails when BentoML changes either.
"""

import os
from typing import Any

import bentoml
from bentoml._internal.utils.analytics.usage_stats import do_not_track

from serving.api import Api


def stop_usage_tracking() -> None:
    """A bare `bentoml serve` has read the variable, and cached it, before it imports a service."""
    os.environ["BENTOML_DO_NOT_TRACK"] = "true"
    do_not_track.cache_clear()


class FrontedService(bentoml.Service[Any]):  # type: ignore[misc]
    """Puts `Api` in front of BentoML's app, which a worker gets from `to_asgi`.

    `add_asgi_middleware` would put it behind a timeout that cannot be turned off, and that costs
    every request a task and a timer.
    """

    def to_asgi(self, is_main: bool = True) -> Any:
        bento: Any = super().to_asgi(is_main)
        return Api(bento, lambda: bentoml.get_current_service().source)
