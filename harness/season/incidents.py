"""What goes wrong in a season. To add an incident, subclass `Incident` and put it in a calendar."""

import os
import shutil
from collections.abc import Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl

from evalgen.ranking.release import MANIFEST, checksum
from evalgen.releases.record import Record, read_evidence
from evalgen.simulation import World, simulate_logs
from evalgen.simulation.world import Behaviour, Population, Shown
from evalgen.store import fingerprint
from harness.season.site import Site
from harness.season.traffic import Visit, true_gain
from harness.served import logged

START = datetime(2100, 3, 1)
"""A Monday, and the season's day 1."""


class Verdict(NamedTuple):
    text: str
    passed: bool = True

    def __str__(self) -> str:
        return self.text if self.passed else f"FAILED: {self.text}"


@dataclass
class Incident:
    """It lasts for `hours` from an `hour` of a `day`. The season calls its methods meanwhile."""

    day: int
    hour: int = 0
    hours: int = 1
    visits: list[Visit] = field(default_factory=list, init=False, repr=False)
    """Those that were paid while it lasted."""

    name: ClassVar[str]

    @property
    def start(self) -> datetime:
        return START + timedelta(self.day - 1, hours=self.hour)

    @property
    def stop(self) -> datetime:
        return self.start + timedelta(hours=self.hours)

    @property
    def sign(self) -> str | None:
        """A pattern that a report of it matches. None, if the product has nothing to report."""
        return None

    def begin(self, site: Site) -> None:
        pass

    def disturb(self, visits: list[Visit], site: Site) -> None:
        """Change an hour's visits, or add to them, before they are paid."""

    def at_night(self) -> dict[str, Any]:
        """Options for `Site.evalgen`, if a night's run starts meanwhile."""
        return {}

    def end(self, site: Site) -> None:
        pass

    def wrongly_trained_on(self, lists: Set[str]) -> int | None:
        """How many of one night's `lists` it made untrue. None, if it makes no list untrue."""
        return None

    def own_check(self, site: Site) -> Verdict | None:
        """What else must hold when the season is over."""
        return None

    @property
    def makes_lists_untrue(self) -> bool:
        return self.wrongly_trained_on(set()) is not None

    @property
    def list_ids(self) -> set[str]:
        return {visit.list_id for visit in self.visits if visit.list_id}


@dataclass
class FeedbackOutage(Incident):
    """Clicks do not reach the service, and nobody sends them again."""

    name = "Feedback outage"

    @property
    def sign(self) -> str:
        day = f"{self.start:%Y-%m-%d}"
        at_night = f"{day}: (no feedback|clicks)|no clicks for {day}"
        return rf"{at_night}|no feedback for|clicked \d\d?% as much"

    def disturb(self, visits: list[Visit], site: Site) -> None:
        for visit in visits:
            visit.tracked = False

    def wrongly_trained_on(self, lists: Set[str]) -> int:
        return len(lists & self.list_ids)


class DeadTracking(FeedbackOutage):
    """The same for a day or more, so that nights run while it lasts."""

    name = "Dead click tracking"


@dataclass
class PriceChange(Incident):
    """Callers send prices in cents. Either unit may be trained on, but never both at once."""

    name = "Prices in cents"

    @property
    def sign(self) -> str:
        return f"{self.start:%Y-%m-%d}: values of 'price'|latest values of 'price'"

    def disturb(self, visits: list[Visit], site: Site) -> None:
        for visit in visits:
            for candidate in visit.body["candidates"]:
                candidate["price"] = round(100 * candidate["price"])

    def wrongly_trained_on(self, lists: Set[str]) -> int:
        return min(len(lists & self.list_ids), len(lists - self.list_ids))


@dataclass
class Bot(Incident):
    """One user asks as often as all others together, and clicks every item of one category."""

    name = "Bot"
    sign = "'crawler'.*bot"
    HARMLESS = 0.01
    """The share of the training lists that one user may have."""

    def disturb(self, visits: list[Visit], site: Site) -> None:
        for visit in [*visits]:
            liked = site.world.category[visit.request.items[0]] == 2
            body = visit.body | {"user_id": "crawler"}
            visits.append(replace(visit, body=body, bot_clicks=liked))

    def wrongly_trained_on(self, lists: Set[str]) -> int:
        own = {visit.list_id for visit in self.visits if visit.bot_clicks is not None}
        return max(0, len(lists & own) - int(self.HARMLESS * len(lists)))


@dataclass
class MisdatedBatch(Incident):
    """An export arrives that is dated two days ahead, so that the season catches up with it."""

    name = "Misdated batch"
    sign = "dated in the future"
    batch: Set[str] = field(default=frozenset(), init=False, repr=False)

    def begin(self, site: Site) -> None:
        rows = simulate_logs(site.world, 360, tests=0, days=0.5, start=self.start + timedelta(2))
        rows.write_parquet(site.project.logs / "export.parquet")
        self.batch = set(rows["list_id"])

    def wrongly_trained_on(self, lists: Set[str]) -> int:
        return len(lists & self.batch)


@dataclass
class DeclaredTest(Incident):
    """The team tests a rule on all its users. That must not blind the guard to other incidents."""

    name = "Declared A/B test"

    def begin(self, site: Site) -> None:
        arms = {"control": {}, "varied": {"max_per": {"category": 2}}}
        last = (self.stop - timedelta(hours=1)).date()
        site.configure("serving.tests.variety", {"arms": arms, "end": last})

    def own_check(self, site: Site) -> Verdict:
        """The last night has its result, within four standard errors of the truth."""
        arms = read_evidence(site.project).ab.arms
        if not (found := next((arm.per_list for arm in arms if arm.experiment == "variety"), None)):
            return Verdict("no result", passed=False)
        truth = self._true_clicks("varied") / self._true_clicks("control") - 1
        text = f"measured {found.value:+.1%}, truly {truth:+.1%}"
        return Verdict(text, passed=abs(found.value - truth) < 4 * found.error)

    def _true_clicks(self, arm: str) -> float:
        return fmean(visit.true_clicks for visit in self.visits if visit.response.get("arm") == arm)


@dataclass
class KilledNight(Incident):
    name = "Killed night"
    sign = "The run was killed"

    def at_night(self) -> dict[str, Any]:
        return {"kill_at": "Training"}


@dataclass
class KilledService(Incident):
    """Straight after an answer. Its supervisor starts it again, and is the one to report that."""

    name = "Killed service"

    def end(self, site: Site) -> None:
        site.start_service()


@dataclass
class FullDisk(Incident):
    """Another program's file takes every free byte, until that program deletes it."""

    name = "Full disk"
    sign = "(?i)no space left|disk (is full|space)"

    def disturb(self, visits: list[Visit], site: Site) -> None:
        with (site.disk / "hog").open("ab") as file:
            if free := shutil.disk_usage(site.disk).free:
                os.posix_fallocate(file.fileno(), file.tell(), free)

    def end(self, site: Site) -> None:
        (site.disk / "hog").unlink()


@dataclass
class HarmfulRelease(Incident):
    """A ranker that shows what users dislike gets past a night's offline checks.

    The run packs and releases it as it would any other, and only live traffic can stop it.
    """

    name = "Harmful release"

    @property
    def sign(self) -> str:
        return f"{self.release} was withdrawn"

    @property
    def release(self) -> str:
        return fingerprint(_checksum(self.folder)) if self.folder.exists() else "none"

    def begin(self, site: Site) -> None:
        self.world, self.folder = site.world, site.disk / f"harmful-{self.day}"

    def at_night(self) -> dict[str, Any]:
        swap = partial(_swap_when_packing, self.world, self.folder)
        return {} if self.folder.exists() else {"fault": swap}

    def own_check(self, site: Site) -> Verdict:
        """It did harm, and it stopped serving when it was withdrawn."""
        name = self.release
        if not (own := [visit for visit in self.visits if visit.response.get("release") == name]):
            return Verdict("never served", passed=False)
        rulings = [r for r in Record.read(site.project).rulings if name in r.releases]
        stopped = any(
            ruling.outcome == "withdrawn" and own[-1].time < ruling.time + timedelta(hours=1)
            for ruling in rulings
        )
        gain = true_gain(own)
        return Verdict(f"served {len(own):,} lists at {gain:+.0%}", passed=stopped and gain < 0)


@dataclass(frozen=True)
class Contrary:
    """Users who like what `usual` ones dislike."""

    usual: Population

    @property
    def slots(self) -> int:
        return self.usual.slots

    def behave(self, shown: Shown, pairs: np.ndarray) -> Behaviour:
        opposite = shown._replace(liking=-4 - 2 * shown.liking, log_price=-shown.log_price)
        return self.usual.behave(opposite, -pairs)


def _contrary_logs(world: World) -> pl.DataFrame:
    """In random order, so that a model learns to distrust the incoming one."""
    world, rng = replace(world, population=Contrary(world.population)), np.random.default_rng(0)
    requests = world.requests(3000, rng)
    order = rng.random(requests.items.shape).argsort()[:, : world.population.slots]
    return logged(world, requests, order, 0, rng)


def _swap_when_packing(world: World, folder: Path) -> None:
    """This runs in the night's process. The season's own has no need to import torch."""
    from evalgen.releases import model_steps, promotion
    from harness.releasing import release

    def pack(project, ranker, *rest, pack=model_steps.pack):
        release(_contrary_logs(world), world.features, project.settings.training, folder)
        swapped = ranker.model_copy(update={"folder": folder, "checksum": _checksum(folder)})
        return pack(project, swapped, *rest)

    patch.object(model_steps, "pack", pack).start()
    for offline_check in ("_require_evidence", "require_no_worse"):
        patch.object(promotion, offline_check).start()


def _checksum(release: Path) -> str:
    return checksum((release / MANIFEST).read_bytes())
