"""The HTTP endpoints, in front of BentoML's own."""

import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from evalgen.ranking.request import Body, RequestError
from serving import metrics, openapi
from serving.admission import Queue, check_caller, read_body
from serving.source import Source

T = TypeVar("T")

PROBES = ("/livez", "/readyz", "/healthz")
LEFT_TO_BENTO = (
    "/metrics",
    "/static_content/swagger-ui.css",
    "/static_content/swagger-ui-bundle.js",
)
"""No other path reaches BentoML, which would keep a metric for each that it is asked for."""

logger = logging.getLogger("bentoml.evalgen")


class Api:
    """An ASGI app that answers `/rank` before BentoML's middleware, which would slow it down.

    Start-up, the probes, `/metrics` and the OpenAPI page's scripts are left to `bento`.
    """

    def __init__(self, bento: ASGIApp, source: Callable[[], Source]) -> None:
        self.bento, self.source = bento, source
        self.token = os.environ.get("EVALGEN_TOKEN", "").strip()
        self.queue, self.logging_fails = Queue(), False
        self.endpoints = {"/rank": self.rank, "/score": self.score, "/feedback": self.feedback}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PROBES:
            return await self.bento(scope, receive, send)
        request, path, started = Request(scope, receive), scope["path"], time.perf_counter()
        try:
            check_caller(request, self.token)
            if path in LEFT_TO_BENTO:
                return await self.bento(scope, receive, send)
            response = await self._post(request) if path in self.endpoints else self._page(request)
        except RequestError as error:
            response = _json({"error": str(error)}, 400)
        except HTTPException as error:
            response = _json({"error": error.detail}, error.status_code)
            response.headers.update(error.headers or {})
        except ClientDisconnect:
            return None
        await response(scope, receive, send)
        endpoint = path if path in self.endpoints else "other"
        seconds = time.perf_counter() - started
        metrics.latency.labels(endpoint, response.status_code).observe(seconds)
        return None

    def rank(self, body: bytes) -> Body:
        source = self.source()
        decision = source.deployment.serve(body, logged=bool(source.journal))
        if source.journal and decision.ranking.order:
            self._log(source.journal.served, decision)
        metrics.count(decision)
        return decision.response()

    def score(self, body: bytes) -> Body:
        return self.source().deployment.score(body)

    def feedback(self, body: bytes) -> Body:
        source = self.source()
        click = source.deployment.parser.feedback(body)
        if not source.journal:
            raise HTTPException(
                409, "This service logs nothing. Start it with EVALGEN_LOG_DIR set to a folder."
            )
        if not self._log(source.journal.clicked, click):
            raise HTTPException(503, "The click could not be written. Send it again later.")
        return {"recorded": True}

    async def _post(self, request: Request) -> Response:
        _require_method(request, "POST")
        endpoint = self.endpoints[request.scope["path"]]
        limits = self.source().deployment.settings.limits
        body = await read_body(request, limits)
        if endpoint == self.feedback:  # Clicks skip the queue: overload must not bias the log.
            return _json(endpoint(body))
        return _json(await self.queue.run(endpoint, body, limits))

    def _page(self, request: Request) -> Response:
        path = request.scope["path"]
        if path not in ("/", "/docs.json", "/schema.json"):
            raise HTTPException(404, f"No such path. POST to {', '.join(self.endpoints)}.")
        _require_method(request, "GET")
        if path == "/":
            return HTMLResponse(openapi.PAGE)
        describe = openapi.specification if path == "/docs.json" else openapi.client_schema
        return _json(describe(self.source().deployment))

    def _log(self, write: Callable[[T], None], event: T) -> bool:
        """A full disk stops the log, but not the ranking."""
        try:
            write(event)
        except OSError as error:
            metrics.faults.labels("log").inc()
            if not self.logging_fails:
                logger.error("Lists and clicks are not being logged: %s", error)
            self.logging_fails = True
            return False
        self.logging_fails = False
        return True


def _require_method(request: Request, method: str) -> None:
    if request.method != method:
        raise HTTPException(405, f"Use {method}.", {"Allow": method})


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")
