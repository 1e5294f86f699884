"""Serving a project as it changes: new releases, rollbacks and edited settings."""

import asyncio
import logging
import time
from collections.abc import Iterable

from evalgen.errors import EvalgenError
from evalgen.features.facts import FACTS
from evalgen.project import Project
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.spec import DeploymentSpec
from evalgen.releases.deploying import changes, fix_arms, spec_of, with_live_release
from serving import metrics
from serving.source import Source

POLL_SECONDS, RETRY_SECONDS = 0.25, 5

logger = logging.getLogger("bentoml.evalgen")


class FollowedProject(Source):
    def __init__(self) -> None:
        self.project = Project.find()
        self.seen = changes(self.project)
        super().__init__(self._load(spec_of(self.project)), self.project.logs)

    async def run(self) -> None:
        await asyncio.gather(super().run(), self._follow())

    async def _follow(self) -> None:
        """Take up each change that loads. Until one does, the old keeps serving."""
        refusal, retry = "", 0.0
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                found, now = changes(self.project), time.monotonic()
                if found != self.seen or (refusal and now > retry):
                    self.seen, retry = found, now + RETRY_SECONDS
                    await self._reload()
                    refusal = ""
            except Exception as error:  # Whatever is wrong with the files, serving goes on.
                if str(error) != refusal:
                    metrics.faults.labels("refused_change").inc()
                    logger.error("Refused a change, and serving %s: %s", self._name(), error)
                refusal = str(error)

    async def _reload(self) -> None:
        self.project = Project(self.project.root)  # A project reads its settings only once.
        try:
            await self._take_up(await asyncio.to_thread(spec_of, self.project))
        except EvalgenError:  # A mistake in the settings must not hold up a rollback.
            await self._take_up(with_live_release(self.deployment.spec, self.project))
            raise

    async def _take_up(self, spec: DeploymentSpec) -> None:
        if spec == self.deployment.spec:
            return
        deployment = await asyncio.to_thread(self._load, spec, self.deployment.rankers.values())
        await asyncio.to_thread(deployment.warm_up)
        metrics.live.labels(self.deployment.release or "").set(0)
        metrics.live.labels(deployment.release or "").set(1)
        self.deployment = deployment
        logger.info("The project changed. Now serving %s.", self._name())

    def _load(self, spec: DeploymentSpec, loaded: Iterable[Ranker] = ()) -> Deployment:
        deployment = Deployment(spec, self.project.releases, loaded, self.project.state / FACTS)
        fix_arms(spec, self.project)
        return deployment

    def _name(self) -> str:
        release = self.deployment.release
        return f"release {release}" if release else "the incoming order"
