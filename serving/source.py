"""What a worker serves, and where it logs."""

import os
from pathlib import Path

from evalgen.errors import EvalgenError
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.spec import DeploymentSpec
from serving import metrics
from serving.journal import Journal

PACKED = Path(__file__).parent / "packed"
"""Only a bento has this folder: its `DeploymentSpec`, and a folder for each release."""
SPEC = "deployment.json"


class Source:
    def __init__(self, deployment: Deployment, logs: Path | None) -> None:
        deployment.warm_up()
        self.deployment = deployment
        self.journal = Journal(logs) if logs else None

    async def run(self) -> None:
        """What a worker does besides answering, for as long as it lives."""
        metrics.live.labels(self.deployment.release or "").set(1)
        if self.journal:
            await self.journal.keep_flushing()


def packed_source() -> Source:
    spec = DeploymentSpec.model_validate_json((PACKED / SPEC).read_bytes())
    logs = os.environ.get("EVALGEN_LOG_DIR")
    if logs and not Path(logs).is_absolute():
        raise EvalgenError("Make EVALGEN_LOG_DIR an absolute path: a bento runs in its own folder.")
    return Source(Deployment(spec, PACKED), Path(logs) if logs else None)
