import json
import time
from contextlib import contextmanager

import httpx

from evalgen.schema.columns import Features
from evalgen.simulation import POPULATIONS, World
from evalgen.simulation.truth import fresh_requests
from harness.servers import EVALGEN, serving

WORLD = World(POPULATIONS["feed"], items=80, users=300)
FEATURES = Features(
    context=WORLD.features.context,
    item=WORLD.features.item | {"genres": "tags", "look": "vector"},
)
OLD_FEATURES = Features(item={"category": "category", "layout": "number", "shelf": "category"})
PLAIN = {"holdout": 0, "explore": 0, "deadline_ms": 60_000}
"""Settings under which every request gets the live release's own list."""


def bodies(count):
    return WORLD.bodies(fresh_requests(WORLD, count))


def ids(response):
    return [item["item_id"] for item in response["items"]]


def events(logs):
    files = sorted((logs / "served").glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def client_of(server):
    return httpx.Client(base_url=server.url, timeout=60, trust_env=False)


@contextmanager
def served(project, *options, **environment):
    command = [*EVALGEN, "serve", "--project", project, *options]
    with serving(command, environment) as server, client_of(server) as client:
        client.server = server
        yield client


def eventually(condition):
    patience = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < patience
        time.sleep(0.05)
