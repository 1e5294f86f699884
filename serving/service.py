"""The BentoML service. In a bento it serves the release inside; elsewhere it follows a project."""

import asyncio
import os
import sys

import bentoml

from evalgen.errors import EvalgenError
from serving.bentoml_internals import FrontedService, stop_usage_tracking
from serving.source import PACKED, Source, packed_source

stop_usage_tracking()


def open_source() -> Source:
    if PACKED.is_dir():
        return packed_source()
    from serving.following import FollowedProject  # A bento has no code for projects.

    return FollowedProject()


@bentoml.service(
    name="evalgen",
    description="Re-ranks whole lists: POST /rank, /score and /feedback. GET / shows how.",
    service_class=FrontedService,
    workers=int(os.environ.get("EVALGEN_WORKERS") or 1),
)
class Reranker:
    def __init__(self) -> None:
        """A worker listens only once this has returned, so ready means warmed up."""
        self.source = open_source()

    @bentoml.on_deployment  # type: ignore[untyped-decorator]
    def check() -> None:
        """Fail once and plainly, or BentoML would restart the failing workers for ever."""
        try:
            open_source()
        except (EvalgenError, OSError) as error:
            sys.exit(f"Error: {error}")

    @bentoml.on_startup  # type: ignore[untyped-decorator]
    async def start(self) -> None:
        self.running = asyncio.create_task(self.source.run())
