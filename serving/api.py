"""The HTTP endpoints, in front of BentoML's own."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from evalgen.ranking.decision import Decision
from evalgen.ranking.deployment import GRACE
from evalgen.ranking.request import Body, RequestError
from serving import metrics, openapi, workers
from serving.admission import Caller, Uploads, check_caller
from serving.queues import Queues
from serving.source import Source

ENDPOINTS = ("/rank", "/score", "/feedback")
PROBES = ("/livez", "/readyz")
LEFT_TO_BENTO = (
    "/metrics",
    "/static_content/swagger-ui.css",
    "/static_content/swagger-ui-bundle.js",
)
"""No other path reaches BentoML, which would keep a metric for each that it is asked for."""
TURNS_TO_HEAR = 3
"""Of the event loop: it reads the socket's end, tells the server, and the server tells us."""


class Api:
    """An ASGI app that answers `/rank` before BentoML's middleware, which would slow it down.

    Start-up, the probes, `/metrics` and the OpenAPI page's scripts are left to `bento`.
    """

    def __init__(self, bento: ASGIApp, source: Callable[[], Source]) -> None:
        self.bento, self.source = bento, source
        self.token = os.environ.get("EVALGEN_TOKEN", "").strip()
        self.uploads, self.queues = Uploads(), Queues()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PROBES:
            return await self.bento(scope, receive, send)
        request, path, arrived = Request(scope, receive), scope["path"], time.monotonic()
        if path == "/healthz":
            return await _health()(scope, receive, send)
        try:
            check_caller(request, self.token)
            if path in LEFT_TO_BENTO:
                workers.count_living()
                return await self.bento(scope, receive, send)
            is_post = path in ENDPOINTS
            response = _json(await self._post(request, arrived)) if is_post else self._page(request)
        except RequestError as error:
            response = _json({"error": str(error)}, 400)
        except HTTPException as error:
            response = _json({"error": error.detail}, error.status_code)
            response.headers.update(error.headers or {})
        except ClientDisconnect:
            return metrics.faults.labels("hung_up").inc()
        except asyncio.CancelledError:  # The server waits no longer, and nothing awaits this task.
            response = _json({"error": "The service is stopping."}, 503)
        await response(scope, receive, send)
        endpoint = path if path in ENDPOINTS else "other"
        metrics.latency.labels(endpoint, response.status_code).observe(time.monotonic() - arrived)
        return None

    async def _post(self, request: Request, arrived: float) -> Body:
        _require_method(request, "POST")
        path, limits = request.scope["path"], self.source().deployment.settings.limits
        body = await self.uploads.read(request, limits)
        if path == "/feedback":  # Clicks skip the queue: overload must not bias the log.
            return self._feedback(body)
        caller = Caller(request)
        async with self.queues.of(body).turn(body, limits) as queue:
            await caller.require_waiting(1)  # The requests that have arrived join, and are counted.
            source, waited = self.source(), time.monotonic() - arrived
            if path == "/score":
                return await queue.run(partial(source.deployment.score, body))
            logged = bool(source.journal)
            decision = await queue.run(partial(source.deployment.serve, body, logged, arrived))
            await caller.require_waiting(TURNS_TO_HEAR)
            return await queue.run(partial(self._answer, decision, waited))

    def _answer(self, decision: Decision, waited: float) -> Body:
        """A list is logged as shown only if its caller can still be expected to show it."""
        wanted_ms = decision.request.get("deadline_ms")
        if wanted_ms and waited > wanted_ms / 1000 + GRACE:
            metrics.faults.labels("expired").inc()
            return decision.response()
        if (journal := self.source().journal) and decision.ranking.order:
            journal.served(decision)
        metrics.count(decision)
        return decision.response()

    def _feedback(self, body: bytes) -> Body:
        source = self.source()
        events = source.deployment.feedback.events(body)
        if not source.journal:
            raise HTTPException(
                409, "This service logs nothing. Start it with EVALGEN_LOG_DIR set to a folder."
            )
        if not source.journal.feedback(*events):
            raise HTTPException(503, "The feedback could not be written. Send it again later.")
        if warning := source.deployment.feedback.warning(events):
            metrics.faults.labels("undeclared_outcome").inc()
            return {"recorded": True, "warning": warning}
        return {"recorded": True}

    def _page(self, request: Request) -> Response:
        path = request.scope["path"]
        if path not in ("/", "/docs.json", "/schema.json"):
            raise HTTPException(404, f"No such path. POST to {', '.join(ENDPOINTS)}.")
        _require_method(request, "GET")
        if path == "/":
            return HTMLResponse(openapi.PAGE)
        describe = openapi.specification if path == "/docs.json" else openapi.client_schema
        return _json(describe(self.source().deployment))


def _health() -> Response:
    """Unlike the other probes, it fails while any worker is missing."""
    living = workers.count_living()
    status = 200 if living >= workers.WANTED else 503
    return PlainTextResponse(f"Workers: {living} of {workers.WANTED}.\n", status)


def _require_method(request: Request, method: str) -> None:
    if request.method != method:
        raise HTTPException(405, f"Use {method}.", {"Allow": method})


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")
