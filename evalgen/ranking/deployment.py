"""Loaded releases and their settings: the one way from a request to a list, for every caller."""

import math
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from evalgen.errors import EvalgenError
from evalgen.features.arrays import Array
from evalgen.ranking.decision import Decision
from evalgen.ranking.feedback import FeedbackParser
from evalgen.ranking.ranker import Ranker
from evalgen.ranking.release import CATALOGUE, Catalogue, Manifest
from evalgen.ranking.request import Body, Fields, Parser
from evalgen.ranking.rules import OutOfTime
from evalgen.ranking.spec import DeploymentSpec
from evalgen.ranking.tables import Tables
from evalgen.ranking.task import Ranking, RankingTask, task_to_rank, task_to_score
from evalgen.ranking.traffic import RANKED, SHADOWED, Treatment, assign, preference
from evalgen.schema.columns import MAX_SLOTS, Features
from evalgen.schema.live import INCOMING
from evalgen.settings.serving import Limits, ServingSettings

NO_LIMITS = Limits(candidates=2**31, text=2**31, tags=2**31)
NO_FEATURES = Features()
GRACE = 0.05
"""Seconds past the deadline in which the lists that were begun may be finished within the rules."""


class Deployment:
    def __init__(
        self,
        spec: DeploymentSpec,
        releases: Path,
        loaded: Iterable[Ranker] = (),
        facts: Path | None = None,
    ) -> None:
        """Load the releases from the folder `releases`, except those that are `loaded` already.

        The tables in the folder `facts` are read as they stand at each request.
        """
        at_hand = {ranker.release: ranker for ranker in loaded}
        self.spec, self.settings = spec, spec.settings
        self.parser = Parser(spec.fields, spec.settings.limits)
        self.feedback = FeedbackParser(spec.outcomes, spec.settings.limits)
        self.rankers: dict[str, Ranker] = {
            name: at_hand.get(name) or Ranker(releases / name) for name in spec.releases
        }
        if against := spec.trial and spec.trial.against:
            with suppress(EvalgenError):  # If it is damaged, the incoming order stands in for it.
                self.rankers[against] = at_hand.get(against) or Ranker(releases / against)
        self.tables = Tables(facts) if facts else None
        self.features = {None: _declared(spec.fields)} | {
            name: _declared(spec.fields, ranker.features) for name, ranker in self.rankers.items()
        }
        self.live = self.rankers[spec.live] if spec.live else None
        self.proven = self.rankers.get(against or "") if spec.trial else self.live
        self.catalogue, self.usual_length = Catalogue(), _every_candidate
        if self.live:
            self.catalogue, self.usual_length = self.live.catalogue, self.live.manifest.length_on
        elif spec.previous:
            self._remember(releases / spec.previous)

    @classmethod
    def of(cls, ranker: Ranker) -> Self:
        """One release by itself, with no default rules and no limits on a request."""
        spec = DeploymentSpec(
            settings=ServingSettings(limits=NO_LIMITS),
            fields=Fields.of(ranker.features, ranker.encoder),
            live=ranker.release,
        )
        return cls(spec, ranker.folder.parent, [ranker])

    @property
    def release(self) -> str | None:
        return self.spec.live

    def rank(self, body: bytes | Mapping[str, Any]) -> Body:
        """The response to a `/rank` body from the live release: no test, no exploration, no log."""
        request = self.parser.request(body)
        return self.answer(request, RANKED, _id_of(request)).response()

    def ranking(self, body: bytes | Mapping[str, Any]) -> Ranking:
        """The list that `rank` gives, as indices into the body's candidates."""
        return self.answer(self.parser.request(body), RANKED, "").ranking

    def score(self, body: bytes | Mapping[str, Any]) -> Body:
        """The response to a `/score` body."""
        request = self.parser.request(body)
        task = task_to_score(*self._adapt(request, self.live))
        ranking = _predicted(self.live, task, np.arange(task.length))
        return Decision(_id_of(request), request, self.live, RANKED, task, ranking).response()

    def serve(
        self, body: bytes | Mapping[str, Any], logged: bool, arrived: float | None = None
    ) -> Decision:
        """Answer live traffic. Only `logged` traffic is worth a holdout, a test or exploration.

        The deadline counts from `arrived`, a `time.monotonic()`. A caller can only shorten it.
        """
        arrived, settings = arrived or time.monotonic(), self.settings
        request = self.parser.request(body)
        list_id, treatment = _id_of(request), SHADOWED if settings.shadow else RANKED
        if logged and not settings.shadow:
            user = request.get("user_id") or request.get("session_id")
            treatment = assign(settings, user, list_id, bool(self.live), self.spec.trial)
        allowed = min(request.get("deadline_ms") or math.inf, settings.deadline_ms)
        return self.answer(request, treatment, list_id, arrived + allowed / 1000)

    def answer(
        self, request: Body, treatment: Treatment, list_id: str, deadline: float = math.inf
    ) -> Decision:
        """Every list is made here, from a request that `parser` has checked."""
        policy, ranker = treatment.policy, self._ranker_for(treatment)
        completed, catalogue = self._adapt(request, ranker)
        task = task_to_rank(completed, catalogue, self.usual_length, self.settings.rules)
        task = task.spaced(policy).until(deadline + GRACE)
        ranking, shadow = _searched(ranker, task, treatment, list_id, deadline), None
        if treatment.traffic == "shadow":
            ranking, shadow = None, ranking
        if ranking is None:
            wanted = preference(policy, task.items, _chance(list_id))
            ranking = _predicted(ranker, task, task.arranged(wanted))
        source = ranker.release if ranker else self.spec.live or self.spec.previous
        late = time.monotonic() > deadline
        return Decision(
            list_id, request, ranker, treatment, task, ranking, late, source, completed, shadow
        )

    def warm_up(self) -> None:
        """Pay for the first call of each network, and for the tables built on first use."""
        body = {"candidates": [{"item_id": str(number)} for number in range(20)]}
        for ranker in self.rankers.values():
            Deployment.of(ranker).rank(body)

    def _ranker_for(self, treatment: Treatment) -> Ranker | None:
        if treatment.policy.release:
            return self.rankers[treatment.policy.release]
        if treatment.trial_arm == INCOMING:
            return None
        return self.proven if treatment.spared else self.live

    def _adapt(self, request: Body, ranker: Ranker | None) -> tuple[Body, Catalogue]:
        """The request for one release, with what the tables add, and a catalogue for the rest."""
        if ranker:
            self.parser.narrow(request, ranker.features)
        if self.tables:
            features = self.features[ranker.release if ranker else None]
            request = self.tables.complete(request, features)
        return request, ranker.catalogue if ranker else self.catalogue

    def _remember(self, folder: Path) -> None:
        """After a rollback to the incoming order, callers still count on `k` and the catalogue."""
        with suppress(EvalgenError):  # Damage may be the very reason for the rollback.
            manifest = Manifest.read(folder)
            self.usual_length = manifest.length_on
            self.catalogue = Catalogue.model_validate_json(manifest.verified(folder, CATALOGUE))


def _declared(fields: Fields, learnt: Features = NO_FEATURES) -> Features:
    """Rules may go by any feature. One whose kind has changed keeps the kind that was learnt."""
    context, item = (
        {name: types[0].kind for name, types in group.items()}
        for group in (fields.context, fields.item)
    )
    return Features.model_construct(context=context | learnt.context, item=item | learnt.item)


def _every_candidate(surface: str | None) -> int:
    return MAX_SLOTS


def _searched(
    ranker: Ranker | None, task: RankingTask, treatment: Treatment, list_id: str, deadline: float
) -> Ranking | None:
    """The release's own list, unless the treatment orders by a rule or there is no time for it."""
    if ranker is None or time.monotonic() > deadline:
        return None
    with suppress(OutOfTime):
        if treatment.traffic == "explore":
            return ranker.explore(task, _chance(list_id), deadline)
        if treatment.policy.order == "ranked" or treatment.traffic == "shadow":
            return ranker.search(task, deadline)
    return None


def _predicted(ranker: Ranker | None, task: RankingTask, chosen: Array) -> Ranking:
    return ranker.predict(task, chosen) if ranker else task.ranking(chosen)


def _id_of(request: Body) -> str:
    return request.get("list_id") or os.urandom(16).hex()


def _chance(list_id: str) -> np.random.Generator:
    return np.random.default_rng(list(list_id.encode()))
