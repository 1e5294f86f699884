import json

import numpy as np
import polars as pl
from typer.testing import CliRunner

from evalgen.project import Project
from evalgen.releases.lineage import latest
from evalgen.simulation.truth import fresh_requests
from harness.servers import write_project
from orchestration.cli import app
from tests.logs.samples import Shop
from tests.pipeline.helpers import up_to
from tests.serving.helpers import WORLD, eventually, ids, served


def test_the_next_night_trains_on_exactly_what_was_served_and_clicked(tmp_path):
    """Users click on one replica what another showed them, twice, and both replicas are killed."""
    arms = {"control": {"order": "incoming"}, "mixed": {"order": "shuffled"}}
    write_project(
        tmp_path,
        WORLD.features,
        None,
        serving={"tests": {"shuffle": {"arms": arms}}},
        logs={"click_wait_minutes": 0},
        training={"evaluator": {"members": 1, "width": 16, "epochs": 1}},
    )
    requests, rng = fresh_requests(WORLD, 500), np.random.default_rng(0)
    with served(tmp_path) as ranking, served(tmp_path) as listening:
        sent = WORLD.bodies(requests)
        responses = [ranking.post("/rank", json=body).json() for body in sent]
        offered = ([item["item_id"] for item in body["candidates"]] for body in sent)
        order = [[*map(items.index, ids(r))] for items, r in zip(offered, responses, strict=True)]
        clicks, _ = WORLD.browse(requests, np.array(order), rng)
        seen = [
            (response["list_id"], item["position"], item["item_id"], click, response["arm"])
            for response, clicked in zip(responses, clicks.tolist(), strict=True)
            for item, click in zip(response["items"], clicked, strict=True)
        ]
        clicked = [{"list_id": row[0], "item_id": row[2]} for row in seen if row[3]]
        for feedback in clicked[:50] + clicked:
            listening.post("/feedback", json=feedback).raise_for_status()
    assert {response["release"] for response in responses} == {None}

    project = Project(tmp_path)
    model = up_to(project, "evaluator").stored.model
    dataset = latest(project, "list_datasets").dataset
    tested = latest(project, "ab_results").history.findings.results
    rows = pl.read_parquet(dataset.train + dataset.tune + dataset.gate)
    assert sorted(rows.select("list_id", "position", "item_id", "click", "arm").rows()) == sorted(
        seen
    )
    assert rows["item_id"].mode()[0] in model.encoder.item.columns[0].vocabulary
    assert "shuffle" in tested.model_dump_json()


def test_retries_other_columns_and_stray_clicks_through_the_service(tmp_path):
    shop = Shop(tmp_path)
    write_project(tmp_path, WORLD.features, None, logs={"click_wait_minutes": 0})
    body = {
        "list_id": 7,
        "session_id": "s",
        "candidates": [{"item_id": item, "title": ["any", "value"]} for item in "abc"],
    }
    with served(tmp_path) as client:
        for path, operations in client.get("/docs.json").json()["paths"].items():  # not logged
            content = operations["post"]["requestBody"]["content"]["application/json"]
            client.post(path, json=content["example"]).raise_for_status()
        assert "candidates.0.title" in client.post("/rank", json=body).json()["error"]
        shop.drop("own.csv", "list_id,position,item_id,click,title\nown,1,a,0,A\n")
        with shop.ingest().open():  # as a night holds it
            for list_id, item_id in (("7", "b"), ("7", "c"), ("never", "a")):
                click = {"list_id": list_id, "item_id": item_id}
                client.post("/feedback", json=click).raise_for_status()
            eventually(lambda: client.post("/rank", json=body | {"k": 1}).is_success)
            assert client.post("/rank", json=body | {"k": 2}).json()["list_id"] == "7"
    assert shop.ingest().lists.select("list_id", "visitor", "length", "clicks").rows() == [
        ("7", "session s", 2, 1),
        ("own", None, 1, 0),
    ]
    status = ["status", "--project", str(tmp_path)]
    assert "2 of 3 clicks match no shown item" in CliRunner().invoke(app, status).output
    logs = json.loads(CliRunner().invoke(app, [*status, "--json"]).output)["logs"]
    assert (logs["clicks_without_list"], logs["clicks_without_item"]) == (1, 1)
