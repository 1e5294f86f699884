"""Who may call, how much they may send, and how many may wait."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

from starlette.exceptions import HTTPException
from starlette.requests import Request

from evalgen.inference.serving_settings import Limits


def check_caller(request: Request, token: str | None) -> None:
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
        if not (matches and scheme.lower() == "bearer"):
            advice = "Send the service's EVALGEN_TOKEN as `Authorization: Bearer <token>`."
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    elif not (request.client and _is_loopback(request.client.host)):
        raise HTTPException(
            403,
            "Callers from other hosts are refused until the service is started with "
            "EVALGEN_TOKEN set, and they send it as `Authorization: Bearer <token>`.",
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

    @asynccontextmanager
    async def turn(self, limits: Limits) -> AsyncIterator[None]:
        if self.length >= limits.queue:
            raise _overloaded(429)
        self.length += 1
        try:
            await self._wait(limits.wait_ms / 1000)
            try:
                await asyncio.sleep(0)  # Lets the requests that have arrived join, and be counted.
                yield
            finally:
                self.lock.release()
        finally:
            self.length -= 1

    async def _wait(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds if self.length > 1 else None):
                await self.lock.acquire()
        except TimeoutError:
            raise _overloaded(503) from None


def _overloaded(status: int) -> HTTPException:
    advice = "The service is overloaded. Show the incoming order, or try again."
    return HTTPException(status, advice, {"Retry-After": "1"})


@lru_cache(maxsize=64)
def _is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return False
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback
