"""A project whose releases were put there by hand, and its service's log without a service."""

import json
import shutil
from datetime import UTC, timedelta
from itertools import count

import numpy as np
import tomlkit

from evalgen.project import Project
from evalgen.ranking.release import MANIFEST, checksum
from evalgen.ranking.traffic import assign
from evalgen.releases.deploying import spec_of
from evalgen.releases.promotion import publish
from evalgen.releases.record import Champion, Record, Release, now
from evalgen.schema.evidence import Gain, Gate, Measures
from tests.serving.helpers import WORLD

LIST_IDS = count()


def bare_project(root, **tables):
    (root / "logs/served").mkdir(parents=True)
    settings = {"features": WORLD.features.model_dump(), **tables}
    (root / "evalgen.toml").write_text(tomlkit.dumps(settings))
    return Project(root)


def release(project, ranker, name, verdict="passed"):
    """As the end of a night does. Spaces in the manifest make it another ranker."""
    manifest = shutil.copytree(ranker, project.releases / name) / MANIFEST
    manifest.write_text(manifest.read_text() + " " * len([*project.releases.iterdir()]))
    champion = Champion(
        folder=f"state/evaluators/{name}",
        gate=Gate(verdict=verdict, reason="", experiments=0),
        measures=Measures(auc=0.7, log_loss=0.3, seq_rmse=1, seq_corr=None),
        clicked_only=False,
    )
    made = Release(
        name=name,
        created=now(),
        bento=f"shop:{name}",
        series="shop",
        ranker=checksum(manifest.read_bytes()),
        champion=champion,
        judged_gain=Gain(value=0.1, low=0, high=0.2),
    )
    with Record.editing(project) as record:
        publish(project, record, made)


def visits(project, lists, rates, *, days=(0, 0), users=3000, bento=None, seed=0, feedback=True):
    """Log so many lists of one item, from `days[0]` to `days[1]` days ago. Gives their records.

    `rates` has the chance of a click by release. The incoming order's is 0.5, as is predicted.
    """
    spec, rng = spec_of(Project(project.root)), np.random.default_rng(seed)
    spec = spec.fixed_at(bento) if bento else spec
    proven = spec.trial.against if spec.trial else spec.live
    records, lines, latest = [], [], now().replace(tzinfo=UTC)
    for user, ago in zip(rng.integers(users, size=lists), np.linspace(*days, lists), strict=True):
        list_id, time = f"l{next(LIST_IDS)}", latest - timedelta(ago)
        given = assign(spec.settings, f"u{user}", list_id, bool(spec.live), spec.trial)
        name = proven if given.spared else spec.live
        event = {"list_id": list_id, "timestamp": int(time.timestamp() * 1000)}
        marks = {key: value for key, value in given._asdict().items() if isinstance(value, str)}
        shown = {"candidates": [{"item_id": "i1"}], "shown": [0], "click_probabilities": [0.5]}
        record = {"event": "served", **event, "user_id": f"u{user}", "release": name}
        lines.append(record | marks | shown)
        clicked = rng.random() < (rates.get(name, 0.5) if given.policy.order == "ranked" else 0.5)
        records.append(lines[-1] | {"click": int(clicked)})
        if clicked and feedback:
            lines.append({"event": "feedback", **event, "item_id": "i1"})
    append(project, lines)
    return records


def append(project, events, file="a.jsonl"):
    with (project.logs / "served" / file).open("a") as log:
        log.writelines(json.dumps(event) + "\n" for event in events)
