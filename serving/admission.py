"""Who may call, how much they may send, and whether they are still there."""

import asyncio
import hmac
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from evalgen.settings.serving import Limits

MOST_BODIES = 8
"""Of the largest size."""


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


class Uploads:
    """The bodies that a worker is reading. Each gets limited time, and together limited memory."""

    def __init__(self) -> None:
        self.sizes: dict[asyncio.Timeout, int] = {}
        self.total = 0

    async def read(self, request: Request, limits: Limits) -> bytes:
        """Refuse as soon as the header, or what has arrived, is past a limit."""
        if int(request.headers.get("content-length", 0)) > limits.body_mb * 2**20:
            raise _too_large(limits)
        upload = asyncio.timeout(limits.body_seconds)
        self.sizes[upload] = 0
        try:
            async with upload:
                return await self._gather(request, upload, limits)
        except TimeoutError:
            if upload not in self.sizes:
                raise overloaded(429) from None
            advice = f"The body did not arrive within {limits.body_seconds:g} seconds."
            raise HTTPException(408, advice, {"Connection": "close"}) from None
        finally:
            self.total -= self.sizes.pop(upload, 0)

    async def _gather(self, request: Request, upload: asyncio.Timeout, limits: Limits) -> bytes:
        chunks = []
        async for chunk in request.stream():
            if upload not in self.sizes:
                raise overloaded(429)
            chunks.append(chunk)
            self.sizes[upload] += len(chunk)
            self.total += len(chunk)
            if self.sizes[upload] > limits.body_mb * 2**20:
                raise _too_large(limits)
            while self.total > room(limits):
                self._cut_off_largest()
        return b"".join(chunks)

    def _cut_off_largest(self) -> None:
        """And not the latest, or a few callers who stall would keep out all others."""
        largest = max(self.sizes, key=self.sizes.__getitem__)
        self.total -= self.sizes.pop(largest)
        if not largest.expired():
            largest.reschedule(0)


class Caller:
    """Tells whether whoever sent a request, whose body has been read, still awaits the answer."""

    def __init__(self, request: Request) -> None:
        self.gone = asyncio.ensure_future(request.receive())

    async def require_waiting(self, turns: int) -> None:
        """Let the event loop make some `turns` first, in which it can hear of a hang-up."""
        for _ in range(turns):
            await asyncio.sleep(0)
        if self.gone.done() and self.gone.result()["type"] == "http.disconnect":
            raise ClientDisconnect


def room(limits: Limits) -> float:
    """The bytes of bodies that may be arriving, and that may wait in a queue."""
    return MOST_BODIES * limits.body_mb * 2**20


def overloaded(status: int) -> HTTPException:
    advice = "The service is overloaded. Show the incoming order, or try again."
    return HTTPException(status, advice, {"Retry-After": "1"})


def _too_large(limits: Limits) -> HTTPException:
    return HTTPException(413, f"The body is over the limit of {limits.body_mb:g} MB.")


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
