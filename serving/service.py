"""The BentoML service. In a bento it serves the release inside; elsewhere it follows a project."""

import asyncio
import sys

import bentoml

from evalgen.errors import EvalgenError
from serving import workers
from serving.bentoml_internals import (
    FrontedService,
    limit_shutdown,
    restart_dead_workers,
    stop_usage_tracking,
)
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
    workers=workers.WANTED,
)
class Reranker:
    def __init__(self) -> None:
        """A worker listens only once this has returned, so ready means warmed up."""
        self.source = open_source()

    @bentoml.on_deployment  # type: ignore[untyped-decorator]
    def prepare() -> None:
        """In the process that starts the workers, and lasts as long as the service."""
        workers.make_folder()
        restart_dead_workers()
        try:
            open_source().supervise()
        except (EvalgenError, OSError) as error:
            sys.exit(f"Error: {error}")  # BentoML would restart the failing workers for ever.

    @bentoml.on_startup  # type: ignore[untyped-decorator]
    async def start(self) -> None:
        limit_shutdown()
        self.source.join()
        self.running = asyncio.create_task(self.source.run())

    @bentoml.on_shutdown  # type: ignore[untyped-decorator]
    def stop(self) -> None:
        if self.source.journal:
            self.source.journal.flush()
