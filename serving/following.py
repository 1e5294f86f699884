"""Serving a project as it changes: new releases, rollbacks and edited settings."""

import asyncio
import atexit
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
from evalgen.releases.notices import Notice
from evalgen.releases.reserve import keep_reserve
from serving import metrics, workers
from serving.source import Source
from serving.watching import Watcher

POLL_SECONDS, RETRY_SECONDS = 0.25, 5

logger = logging.getLogger("bentoml.evalgen")


class FollowedProject(Source):
    def __init__(self) -> None:
        self.project = Project.find()
        self.seen = changes(self.project)
        try:
            deployment = self._load(spec_of(self.project))
        except EvalgenError, OSError:
            if not (served := workers.served_spec()):
                raise
            # This worker replaces one that died. The service must not lose it to a refused change.
            deployment, self.seen = self._load(served), []
        super().__init__(deployment, self.project.logs)
        self.refusal, self.notice = "", Notice(self.project)

    def supervise(self) -> None:
        keep_reserve(self.project.state / "record.json")
        atexit.register(Watcher(self.project.root).start().close)

    def join(self) -> None:
        super().join()
        workers.note_spec(self.deployment.spec)

    async def run(self) -> None:
        await asyncio.gather(super().run(), self._follow())

    async def _follow(self) -> None:
        """Take up each change that loads. Until one does, the old keeps serving."""
        retry = 0.0
        while True:
            self.notice.post([self.refusal, self.journal.fault if self.journal else ""])
            await asyncio.sleep(POLL_SECONDS)
            try:
                found, now = changes(self.project), time.monotonic()
                if found != self.seen or (self.refusal and now > retry):
                    self.seen, retry = found, now + RETRY_SECONDS
                    await self._reload()
                    self.refusal = ""
            except Exception as error:  # Whatever is wrong with the files, serving goes on.
                self._refuse(f"Refused a change, and serving {self._name()}: {error}")

    def _refuse(self, refusal: str) -> None:
        if refusal != self.refusal:
            metrics.faults.labels("refused_change").inc()
            logger.error(refusal)
        self.refusal = refusal

    async def _reload(self) -> None:
        self.project = Project(self.project.root)  # A project reads its settings only once.
        try:
            await self._take_up(await asyncio.to_thread(spec_of, self.project))
        except EvalgenError, OSError:  # Wrong settings or a full disk hold up no rollback.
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
        workers.note_spec(spec)
        logger.info("The project changed. Now serving %s.", self._name())

    def _load(self, spec: DeploymentSpec, loaded: Iterable[Ranker] = ()) -> Deployment:
        deployment = Deployment(spec, self.project.releases, loaded, self.project.state / FACTS)
        fix_arms(spec, self.project)
        return deployment

    def _name(self) -> str:
        release = self.deployment.release
        return f"release {release}" if release else "the incoming order"
