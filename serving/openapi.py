"""The service's description of itself, made from the very schemas that check its requests."""

from itertools import islice

from pydantic import BaseModel, Field
from pydantic.json_schema import GenerateJsonSchema

from evalgen.features.kinds import KINDS
from evalgen.ranking.deployment import Deployment
from evalgen.ranking.request import Body
from evalgen.ranking.traffic import Traffic
from serving.journal import EXAMPLE_LIST

# BentoML's own page loads a tag manager from another host.
PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>evalgen</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="static_content/swagger-ui.css">
<div id="api"></div>
<script src="static_content/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "docs.json", dom_id: "#api", tryItOutEnabled: true})</script>
</html>
"""
SUMMARIES = {
    "rank": "Choose and order k of the candidates, within the rules.",
    "score": "Predict the clicks of all the candidates in the order given.",
    "feedback": "Record clicks and other outcomes: one event, or an array that is taken whole.",
}
MEANINGS = {
    "list_id": "Your own id for this list, which no other list has. A retry with it counts once. "
    f"Nothing is logged under the examples' id, {EXAMPLE_LIST}.",
    "user_id": "Keeps a user in one group of every comparison.",
    "session_id": "One visit. It stands in for an empty user_id.",
    "deadline_ms": "Shortens serving.deadline_ms for this request.",
}
EVENT_MEANINGS = {
    "list_id": "The list that showed the item. A click needs it.",
    "user_id": "Without a list_id, the event goes to this user's last click on the item.",
    "session_id": "The same, for a visit.",
    "outcome": "Default: click. One that evalgen.toml does not declare is kept, with a warning.",
    "value": "Default: 1. The values of one outcome add up, and a refund is negative.",
    "event_id": "Such as the order's id. With it, a resent event counts once.",
}
REFUSALS = {
    400: "A field is unknown, wrong or past its limit, or the rules contradict each other.",
    401: "The token is missing or wrong.",
    403: "The caller is on another host, and the service has no token.",
    408: "The body did not arrive in time.",
    409: "The service has no log folder to record feedback in.",
    413: "The body is too large.",
    429: "Too many requests are waiting.",
    503: "The request waited too long, or the feedback could not be written.",
}


class Item(BaseModel):
    item_id: str
    position: int
    incoming_position: int
    click_probability: float | None
    expected: dict[str, float] = Field({}, description="If the release predicts more than clicks.")


class RankedList(BaseModel):
    list_id: str
    release: str | None
    experiment: str | None
    arm: str | None
    traffic: Traffic
    expected_clicks: float | None
    expected: dict[str, float] | None = Field(description="By outcome. Null without a release.")
    items: list[Item]


class Receipt(BaseModel):
    recorded: bool
    warning: str | None = Field(None, description="Only if an outcome is not declared.")


class Refusal(BaseModel):
    error: str


def specification(deployment: Deployment) -> Body:
    models = (Item, RankedList, Receipt, Refusal)
    schemas = {m.__name__: m.model_json_schema(ref_template=_ref("{model}")) for m in models}
    del schemas["RankedList"]["$defs"]
    examples = dict.fromkeys(SUMMARIES, example_request(deployment))
    [first, *_] = examples["rank"]["candidates"]
    examples["feedback"] = {"list_id": EXAMPLE_LIST, "item_id": first["item_id"]}
    inputs, most = _inputs(deployment), deployment.settings.limits.events
    event = inputs["feedback"]
    inputs["feedback"] = {
        "oneOf": [event, {"type": "array", "items": event, "minItems": 1, "maxItems": most}]
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "evalgen", "version": deployment.release or "no release"},
        "servers": [{"url": "."}],
        "security": [{}, {"token": []}],
        "paths": {
            f"/{name}": {"post": _operation(name, schema, examples[name])}
            for name, schema in inputs.items()
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def client_schema(deployment: Deployment) -> Body:
    """What BentoML's own clients read, to offer `client.rank(candidates=...)`."""
    routes = [
        {"name": name, "route": f"/{name}", "input": schema, "output": {"type": "object"}}
        for name, schema in _inputs(deployment).items()
    ]
    return {"name": "evalgen", "type": "service", "routes": routes}


def example_request(deployment: Deployment) -> Body:
    """A request that works, with items that the live release knows."""
    fields, catalogue = deployment.spec.fields, deployment.catalogue
    item_ids = [*islice(reversed(catalogue.item_ids), 4)] or ["i1", "i2", "i3", "i4"]
    context, item = (
        {name: KINDS[types[0].kind].example for name, types in group.items()}
        for group in (fields.context, fields.item)
    )
    candidates = [{"item_id": item_id} for item_id in item_ids]
    return {
        "list_id": EXAMPLE_LIST,
        "user_id": "u1",
        "context": context,
        "k": max(3, len(deployment.settings.rules.pin)),
        "candidates": [{**each, **item, **catalogue.complete(each)} for each in candidates],
    }


def _inputs(deployment: Deployment) -> dict[str, Body]:
    request, event = (
        GenerateJsonSchema().generate(schema)
        for schema in (deployment.parser.request_schema, deployment.feedback.event_schema)
    )
    for schema, meanings in ((request, MEANINGS), (event, EVENT_MEANINGS)):
        for name, meaning in meanings.items():
            schema["properties"][name]["description"] = meaning
    return {"rank": request, "score": request, "feedback": event}


def _operation(name: str, schema: Body, example: Body) -> Body:
    def reply(description: str, model: type[BaseModel]) -> Body:
        content = {"application/json": {"schema": {"$ref": _ref(model.__name__)}}}
        return {"description": description, "content": content}

    content = {"application/json": {"schema": schema, "example": example}}
    return {
        "operationId": name,
        "summary": SUMMARIES[name],
        "requestBody": {"required": True, "content": content},
        "responses": {
            "200": reply("Done.", Receipt if name == "feedback" else RankedList),
            **{str(status): reply(cause, Refusal) for status, cause in REFUSALS.items()},
        },
    }


def _ref(name: str) -> str:
    return f"#/components/schemas/{name}"
