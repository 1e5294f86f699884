"""The things that depend on how BentoML works inside, for want of a documented way.

Tests in tests/serving fail when BentoML changes one.
"""

import os
import signal
from typing import Any

import bentoml
import uvicorn
from bentoml._internal.utils.analytics.usage_stats import do_not_track

from serving.api import Api

LAST_SECONDS = 2


def stop_usage_tracking() -> None:
    """A bare `bentoml serve` has read the variable, and cached it, before it imports a service."""
    os.environ["BENTOML_DO_NOT_TRACK"] = "true"
    do_not_track.cache_clear()


def restart_dead_workers() -> None:
    """Before the workers start. In a container, BentoML would go on without one that has died."""
    os.environ.pop("BENTOML_CONTAINERIZED", None)


def limit_shutdown() -> None:
    """In a worker. Unless `bentoml serve` is given a limit, one stalled caller keeps it running."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if isinstance(server, uvicorn.Server) and server.config.timeout_graceful_shutdown is None:
        server.config.timeout_graceful_shutdown = LAST_SECONDS


class FrontedService(bentoml.Service[Any]):  # type: ignore[misc]
    """Puts `Api` in front of BentoML's app, which a worker gets from `to_asgi`.

    `add_asgi_middleware` would put it behind a timeout that cannot be turned off, and that costs
    every request a task and a timer.
    """

    def to_asgi(self, is_main: bool = True) -> Any:
        bento: Any = super().to_asgi(is_main)
        return Api(bento, lambda: bentoml.get_current_service().source)
