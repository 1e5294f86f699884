"""Who may call, how much they may send, and how many may wait."""

import asyncio
import hmac
import time
from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import TypeVar
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from evalgen.settings.serving import Limits

T = TypeVar("T")

SMALL_BODY = 8192
"""Bytes. A thread would slow a small request down, and a large one must not block the others."""


def check_caller(request: Request, token: str | None) -> None:
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
        if not (matches and scheme.lower() == "bearer"):
            advice = "Send the service's EVALGEN_TOKEN as `Authorization: Bearer <token>`."
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    elif not _is_local(request):
        raise HTTPException(
            403,
            "Only callers on this host, who call it localhost, are served until the service is "
            "started with EVALGEN_TOKEN set, and they send it as `Authorization: Bearer <token>`.",
        )


async def read_body(request: Request, limits: Limits) -> bytes:
    """Refuse as soon as the header, or what has arrived, is past the limit."""
    room, chunks = limits.body_mb * 2**20, []
    if int(request.headers.get("content-length", 0)) <= room:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (room := room - len(chunk)) < 0:
                break
        else:
            return b"".join(chunks)
    raise HTTPException(413, f"The body is over the limit of {limits.body_mb:g} MB.")


class Queue:
    """A worker ranks one request at a time, in order, and turns away those it cannot get to."""

    def __init__(self) -> None:
        self.lock, self.length = asyncio.Lock(), 0
        self.worked = 0.0
        """Waits are counted in work done, so that the pause of loading a release fails nobody."""

    async def run(self, work: Callable[[bytes], T], body: bytes, limits: Limits) -> T:
        if self.length >= limits.queue:
            raise _overloaded(429)
        self.length += 1
        patience = self.worked + limits.wait_ms / 1000
        try:
            async with self.lock:
                if self.worked > patience:
                    raise _overloaded(503)
                if len(body) > SMALL_BODY:
                    return await asyncio.to_thread(self._timed, work, body)
                await asyncio.sleep(0)  # Lets the requests that have arrived join, and be counted.
                return self._timed(work, body)
        finally:
            self.length -= 1

    def _timed(self, work: Callable[[bytes], T], body: bytes) -> T:
        started = time.thread_time()
        try:
            return work(body)
        finally:
            self.worked += time.thread_time() - started


def _overloaded(status: int) -> HTTPException:
    advice = "The service is overloaded. Show the incoming order, or try again."
    return HTTPException(status, advice, {"Retry-After": "1"})


def _is_local(request: Request) -> bool:
    """A proxy, and a browser that shows another site's page, call from loopback too."""
    host = f"//{request.headers.get('host', 'localhost')}"
    urls = (host, request.headers.get("origin", host))
    return bool(request.client and _is_loopback(request.client.host)) and all(map(_is_here, urls))


@lru_cache(maxsize=64)
def _is_here(url: str) -> bool:
    try:
        name = urlsplit(url).hostname or ""
    except ValueError:
        return False
    return name in ("localhost", "0.0.0.0", "::") or _is_loopback(name)


@lru_cache(maxsize=64)
def _is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return False
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback
