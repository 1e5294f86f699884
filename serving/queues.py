"""Requests wait for their turn among those of like size, and are turned away if it cannot come."""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self

from evalgen.settings.serving import Limits
from serving.admission import overloaded, room

SMALL_BODY, MEDIUM_BODY = 2**13, 2**18
LONG_LIST = re.compile(rb'"k"\s*:\s*"?\d{3}|"positions"\s*:\s*\[(?:[^,\]]*,){99}')
"""A short body that asks for 100 slots or more is much work too."""
SWITCH_SECONDS = 0.0001
"""A request lets go of the interpreter at each network call, and waits this long to get it back."""


class Queue:
    """Ranks one request at a time, in order."""

    def __init__(self, in_thread: bool) -> None:
        self.in_thread, self.lock = in_thread, asyncio.Lock()
        self.length = self.size = 0
        self.worked = 0.0
        """Waits are counted in work done, so that the pause of loading a release fails nobody."""

    @asynccontextmanager
    async def turn(self, body: bytes, limits: Limits) -> AsyncIterator[Self]:
        if self.length >= limits.queue or self.size + len(body) > room(limits):
            raise overloaded(429)
        self.length, self.size = self.length + 1, self.size + len(body)
        patience = self.worked + limits.wait_ms / 1000
        try:
            async with self.lock:
                if self.worked > patience:
                    raise overloaded(503)
                yield self
        finally:
            self.length, self.size = self.length - 1, self.size - len(body)

    async def run[T](self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(self._timed, work) if self.in_thread else self._timed(work)

    def _timed[T](self, work: Callable[[], T]) -> T:
        started = time.thread_time()
        try:
            return work()
        finally:
            self.worked += time.thread_time() - started


class Queues:
    """A thread would slow a small request down, and a larger one must not block the others."""

    def __init__(self) -> None:
        sys.setswitchinterval(SWITCH_SECONDS)
        self.small, self.medium, self.large = Queue(False), Queue(True), Queue(True)

    def of(self, body: bytes) -> Queue:
        if len(body) > MEDIUM_BODY or LONG_LIST.search(body):
            return self.large
        return self.medium if len(body) > SMALL_BODY else self.small
