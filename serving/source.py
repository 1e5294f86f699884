"""Where a worker gets its deployment: a bento's fixed plan, or a project that it follows."""

import asyncio
import logging
import os
from pathlib import Path

import evalgen
from evalgen.errors import EvalgenError
from evalgen.inference.deployment import Deployment
from evalgen.inference.plan import RELEASES, Plan, changes, project_root
from serving import metrics
from serving.journal import Journal

PACKED = Path(__file__).parent / "packed"
"""Only a bento has this folder: its plan, and a folder for each release."""
PLAN = "plan.json"
POLL_SECONDS, RETRY_SECONDS = 0.25, 5

logger = logging.getLogger("bentoml.evalgen")


class Source:
    def __init__(self) -> None:
        self.project = None if PACKED.is_dir() else project_root()
        if self.project:
            self.seen = changes(self.project)
            self.deployment = evalgen.load(self.project)
        else:
            plan = Plan.model_validate_json((PACKED / PLAN).read_bytes())
            self.deployment = Deployment(plan, PACKED)
        logs = self.project / "logs" if self.project else _log_folder()
        self.journal = Journal(logs) if logs else None
        self.deployment.warm_up()

    async def follow(self) -> None:
        """Take up each change of the project that loads. Until one does, the old keeps serving."""
        metrics.live.labels(self.deployment.release or "").set(1)
        refusal, retry = "", 0.0
        while self.project:
            await asyncio.sleep(POLL_SECONDS)
            now = asyncio.get_running_loop().time()
            try:
                found = changes(self.project)
                if found != self.seen or (refusal and now > retry):
                    self.seen, retry = found, now + RETRY_SECONDS
                    await self._reload(self.project)
                    refusal = ""
            except Exception as error:  # Whatever is wrong with the files, serving goes on.
                if str(error) != refusal:
                    metrics.faults.labels("refused_change").inc()
                    logger.error(
                        "Refused a change, and serving %s: %s", _name(self.deployment), error
                    )
                refusal = str(error)

    async def _reload(self, project: Path) -> None:
        try:
            await self._take_up(await asyncio.to_thread(Plan.of_project, project), project)
        except EvalgenError:  # A mistake in the settings must not hold up a rollback.
            await self._take_up(self.deployment.plan.following(project), project)
            raise

    async def _take_up(self, plan: Plan, project: Path) -> None:
        if plan == self.deployment.plan:
            return
        deployment = await asyncio.to_thread(Deployment, plan, project / RELEASES, self.deployment)
        await asyncio.to_thread(deployment.warm_up)
        logger.info("The project changed. Now serving %s.", _name(deployment))
        metrics.live.labels(self.deployment.release or "").set(0)
        metrics.live.labels(deployment.release or "").set(1)
        self.deployment = deployment


def _log_folder() -> Path | None:
    named = os.environ.get("EVALGEN_LOG_DIR")
    if named and not Path(named).is_absolute():
        raise EvalgenError("Make EVALGEN_LOG_DIR an absolute path: a bento runs in its own folder.")
    return Path(named) if named else None


def _name(deployment: Deployment) -> str:
    return f"release {deployment.release}" if deployment.release else "the incoming order"
