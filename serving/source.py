"""What a worker serves, and where it logs."""

import asyncio
import os
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.features.facts import FACTS
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.spec import DeploymentSpec
from serving import metrics, workers
from serving.journal import Journal

PACKED = Path(__file__).parent / "packed"
"""Only a bento has this folder: its `DeploymentSpec`, its facts, and a folder for each release."""
TEND_SECONDS = 1


class Source:
    def __init__(self, deployment: Deployment, logs: Path | None) -> None:
        deployment.warm_up()
        self.deployment = deployment
        self.journal = Journal(logs) if logs else None

    def supervise(self) -> None:
        """Start what the service does once, however many workers it has."""

    def join(self) -> None:
        """Be one of the service's workers."""
        self.marker = workers.join()
        metrics.live.labels(self.deployment.release or "").set(1)

    async def run(self) -> None:
        """What a worker does besides answering, for as long as it lives."""
        while True:
            await asyncio.sleep(TEND_SECONDS)
            if self.marker and not self.marker.exists():  # Something has cleaned up too well.
                self.join()
            if self.journal:
                await asyncio.to_thread(self.journal.flush)


def packed_source() -> Source:
    facts = _folder_in("EVALGEN_FACTS_DIR") or PACKED / FACTS
    deployment = Deployment(DeploymentSpec.read(PACKED), PACKED, facts=facts)
    return Source(deployment, _folder_in("EVALGEN_LOG_DIR"))


def _folder_in(variable: str) -> Path | None:
    folder = os.environ.get(variable)
    if folder and not Path(folder).is_absolute():
        raise EvalgenError(f"Make {variable} an absolute path: a bento runs in its own folder.")
    return Path(folder) if folder else None
