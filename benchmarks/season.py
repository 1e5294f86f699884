"""A month of simulated users on the real service and the real nights, while things go wrong.

    python -m benchmarks.season [--short] [--shop] [--seed 0] [--keep FOLDER]

Nobody acts, apart from a supervisor that restarts the killed service. It exits 1 if a check fails.
docs/benchmarks.md explains the checks.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import typer

from evalgen.releases.record import Record
from evalgen.simulation import POPULATIONS, World
from evalgen.simulation.upstreams import Upstream
from harness.season import checks, orders
from harness.season.incidents import (
    START,
    Bot,
    DeadTracking,
    DeclaredTest,
    FeedbackOutage,
    FullDisk,
    HarmfulRelease,
    KilledNight,
    KilledService,
    MisdatedBatch,
    PriceChange,
    Verdict,
)
from harness.season.machine import restart_with_own_mounts
from harness.season.play import Calendar, Season
from harness.season.site import opened_site

UPSTREAM = Upstream(noise=1.5, bias=2, candidates_per_slot=3)
"""A weak one, which small models beat after seconds of training."""
SETTINGS = {
    "gate.allow_unvalidated": True,
    "training.window_days": 10,
    "training.evaluator": {"members": 1, "width": 16, "epochs": 4},
    "training.generator": {"steps": 10, "lists": 4},
}
LONG = Calendar(
    days=30,
    daily_lists=1000,
    earlier_lists=5000,
    watch_every=250,
    settings=SETTINGS | {"training.evaluator.members": 2},  # so that a test can be left out
    incidents=[
        FeedbackOutage(day=4, hour=9, hours=10),
        DeclaredTest(day=6, hours=4 * 24),
        HarmfulRelease(day=8, hour=3, hours=45),
        Bot(day=11, hour=6, hours=24),
        MisdatedBatch(day=13, hour=12),
        DeadTracking(day=15, hour=12, hours=48),
        KilledNight(day=19, hour=3),
        KilledService(day=19, hour=15),
        FullDisk(day=21, hour=22, hours=10),
        PriceChange(day=24, hour=11, hours=7 * 24),
    ],
)
SHORT = Calendar(
    days=5,
    daily_lists=600,
    earlier_lists=3000,
    watch_every=150,
    settings=SETTINGS | {"serving.trial_days": 1},
    incidents=[
        DeclaredTest(day=1, hours=2 * 24),
        KilledNight(day=2, hour=3),
        Bot(day=2, hour=7, hours=5),
        MisdatedBatch(day=2, hour=12),
        FeedbackOutage(day=2, hour=12, hours=10),
        KilledService(day=2, hour=22),
        HarmfulRelease(day=3, hour=3, hours=45),
        FullDisk(day=4, hour=1, hours=4),
        PriceChange(day=4, hour=14, hours=8),
    ],
)

Row = Sequence[object]


def days(season: Season) -> Iterator[Row]:
    for number, (night, visits) in enumerate(season.play(), 1):
        gate = night.record.last_run and night.record.last_run.gate
        begun = [each.name for each in season.calendar.incidents if each.day == number]
        yield [
            number,
            ", ".join(begun),
            night.outcome,
            f"{len(night.lists):,}",
            f"{gate.verdict}, {gate.experiments}" if gate else "-",
            f"{len(visits):,}",
            checks.no_worse(visits),
        ]


def incidents(season: Season, stored_clicks: dict[str, int]) -> Iterator[Row]:
    for incident in season.calendar.incidents:
        yield [
            incident.name,
            *checks.reported(incident, season.site.messages),
            checks.not_trained_on(incident, (day.night.lists for day in season.days)),
            checks.nothing_lost(incident.visits, stored_clicks),
            incident.own_check(season.site) or "",
        ]


def trials(season: Season) -> Iterator[Row]:
    for ruling in Record.read(season.site.project).rulings:
        yield [when(ruling.time), ruling.outcome, ruling.reason.partition(" If you serve")[0]]


def alarms(season: Season) -> Iterator[Row]:
    for time, channel, text in season.site.messages:
        if channel == "webhook":
            yield [when(time), text]


def totals(season: Season, stored_clicks: dict[str, int]) -> Iterator[Row]:
    site, record = season.site, Record.read(season.site.project)
    yield ["True clicks against the incoming order", checks.no_worse(season.visits)]
    yield ["Acknowledged and lost", checks.nothing_lost(season.visits, stored_clicks)]
    if season.till.acknowledged:
        sent, stored = season.till.acknowledged, season.stored_revenue()
        yield ["True revenue", checks.revenue_holds(season.visits, site.world)]
        yield ["Orders lost or doubled", checks.orders_add_up(season.visits, sent, stored)]
    used = set().union(*(day.night.lists for day in season.days))
    yield ["Lists of sound days trained on", checks.still_learning(season.sound_visits, used)]
    yield ["`status --check` at the end", checks.recovered(site.monitor(), record.paused)]
    yield ["Tracebacks", Verdict("\n".join(site.crashes) or "none", not site.crashes)]
    yield ["The A/B gate", record.last_run.gate.reason if record.last_run else "-"]


def when(time: datetime) -> str:
    return f"Day {(time - START).days + 1}, {time:%H:%M}"


def table(columns: str, rows: Iterable[Row]) -> bool:
    """Print each row as it comes, and return whether all the verdicts among them passed."""
    print(f"\n| {columns} |\n{'|---' * (columns.count('|') + 1)}|")
    passed = True
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
        passed &= all(cell.passed for cell in row if isinstance(cell, Verdict))
    return passed


def judge(season: Season) -> bool:
    by_day = table("Day | Begins | Night | In shards | Gate, tests | Lists | Gain", days(season))
    stored = season.stored_clicks()
    table("Trial ended | As | Why", trials(season))
    table("Webhook | Said", alarms(season))
    columns = "Incident | Webhook | `status --check` | `status` | Trained on | Lost | Also"
    by_incident = table(columns, incidents(season, stored))
    return table("In all | Found", totals(season, stored)) and by_day and by_incident


def main(short: bool = False, shop: bool = False, seed: int = 0, keep: Path | None = None) -> None:
    """With `--shop`, users also buy. `--keep` copies the project to a new folder at the end."""
    restart_with_own_mounts()
    world = World(POPULATIONS["shop" if shop else "shelf"], seed, items=200, upstream=UPSTREAM)
    with opened_site(world, START) as site:
        site.configure("logs.guardrails", list(orders.OUTCOMES) if shop else [])
        try:
            passed = judge(Season(SHORT if short else LONG, site, np.random.default_rng(seed)))
        finally:
            if keep:
                shutil.copytree(site.project.root, keep)
    print("\nEvery check passed." if passed else "\nA check FAILED.")
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)
