"""Playing a season hour by hour, with nobody acting, and noting what happened."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import duckdb
import numpy as np
import polars as pl

from evalgen.datasets.shards import SUBSETS
from evalgen.logs.storage.database import DATABASE_FILE
from evalgen.releases.record import Record
from evalgen.simulation import simulate_logs
from harness.season.incidents import START, Incident
from harness.season.orders import Till
from harness.season.site import Result, Site
from harness.season.traffic import BY_HOUR, Visit, pay, send_clicks, visits_in

NIGHT_HOUR, EARLIER_DAYS = 3, 10


@dataclass(frozen=True)
class Calendar:
    days: int
    daily_lists: int
    earlier_lists: int
    """In the team's own logs from before the season, which hold no A/B test."""
    watch_every: int
    """Lists between two looks by `evalgen watch` and by the monitoring."""
    settings: Mapping[str, object]
    """By dotted key."""
    incidents: Sequence[Incident]


class Night(NamedTuple):
    result: Result
    record: Record
    lists: set[str]
    """Those in the shards when it had ended."""

    @property
    def outcome(self) -> str:
        if self.result.code < 0:
            return "killed"
        last = self.record.last_run
        return last.outcome if last and self.result.code != 1 else "failed"


class Day(NamedTuple):
    night: Night
    visits: list[Visit]


@dataclass
class Season:
    calendar: Calendar
    site: Site
    rng: np.random.Generator
    days: list[Day] = field(default_factory=list)
    till: Till = field(default_factory=Till)
    unwatched: int = 0

    @property
    def visits(self) -> list[Visit]:
        return [visit for day in self.days for visit in day.visits]

    @property
    def sound_visits(self) -> list[Visit]:
        """Those of the days on which no list was made untrue, and which a night followed."""
        incidents = (each for each in self.calendar.incidents if each.makes_lists_untrue)
        spoilt = {visit.time.date() for each in incidents for visit in each.visits}
        return [v for day in self.days[:-1] for v in day.visits if v.time.date() not in spoilt]

    def play(self) -> Iterator[Day]:
        self._set_up()
        for number in range(self.calendar.days):
            visits: list[Visit] = []
            for hour in range(24):
                now = START + timedelta(number, hours=hour)
                lasting = self._turn_to(now)
                coming = self._coming(now, lasting)
                if hour == NIGHT_HOUR:
                    night = self._night(lasting)
                visits += self._serve(coming, lasting)
            self.days.append(Day(night, visits))
            yield self.days[-1]
        self._turn_to(START + timedelta(self.calendar.days))

    def stored_clicks(self) -> dict[str, int]:
        """By list, the clicks that the warehouse holds after one more ingest."""
        self.site.evalgen("ingest")
        return self._stored(
            "SELECT list_id, clicks FROM ledger WHERE state <> 'broken' AND length > 0"
        )

    def stored_revenue(self) -> dict[str, float]:
        """As of that ingest. A list that waits for its clicks has none yet."""
        return self._stored("SELECT list_id, coalesce(sum(revenue), 0) FROM impressions GROUP BY 1")

    def _stored(self, query: str) -> dict[str, Any]:
        file = self.site.project.state / "warehouse" / DATABASE_FILE
        with duckdb.connect(file, read_only=True) as db:
            return dict(db.sql(query).fetchall())

    def _set_up(self) -> None:
        site, lists, first = self.site, self.calendar.earlier_lists, START - timedelta(EARLIER_DAYS)
        rows = simulate_logs(site.world, lists, tests=0, days=EARLIER_DAYS, start=first)
        rows.write_parquet(site.project.logs / "earlier.parquet")
        site.configure("features", site.world.features.model_dump())
        for key, value in self.calendar.settings.items():
            site.configure(key, value)
        site.start_service()

    def _turn_to(self, hour: datetime) -> list[Incident]:
        """End and begin what is due, and return the incidents of this hour."""
        self.site.clock.advance_to(hour)
        for incident in self.calendar.incidents:
            if incident.stop == hour:
                incident.end(self.site)
                for visit in incident.visits:
                    send_clicks(visit, self.site)
            if incident.start == hour:
                incident.begin(self.site)
        return [each for each in self.calendar.incidents if each.start <= hour < each.stop]

    def _coming(self, hour: datetime, lasting: list[Incident]) -> list[Visit]:
        count = self.rng.poisson(self.calendar.daily_lists / 24 * BY_HOUR[hour.hour])
        visits = visits_in(self.site.world, hour, count, self.rng)
        for incident in lasting:
            incident.disturb(visits, self.site)
        return sorted(visits, key=lambda visit: visit.time)

    def _serve(self, visits: list[Visit], lasting: list[Incident]) -> list[Visit]:
        for visit in visits:
            pay(visit, self.site, self.rng)
            self.till.ring_up(visit, self.site, self.rng)
        self.till.send(self.site)
        for incident in lasting:
            incident.visits += visits
        self.site.clock.stamp(self.site.project.logs)
        self.unwatched += len(visits)
        if self.unwatched >= self.calendar.watch_every:
            self.unwatched = 0
            self.site.watch()
            self.site.monitor()
        return visits

    def _night(self, lasting: list[Incident]) -> Night:
        options = {name: value for each in lasting for name, value in each.at_night().items()}
        result, state = self.site.evalgen("run", **options), self.site.project.state
        self.site.monitor()
        shards = [file for name in SUBSETS for file in state.glob(f"datasets/*/{name}/*.parquet")]
        lists = {each for file in shards for each in pl.read_parquet(file)["list_id"].unique()}
        return Night(result, Record.read(self.site.project), lists)
