"""The threads on which sessions work with files and the store, off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tapdeck.store import Store
from tapdeck.store.writer import Writer

T = TypeVar("T")
_THREADS = 8


class Workers:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        # Not the loop's own pool, in which the relay decompresses requests.
        self._threads = ThreadPoolExecutor(_THREADS, "tapdeck-sessions")
        # Each thread keeps the store open, as opening it takes longer than judging a session.
        self._stores: dict[int, Store] = {}

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def with_store(self, work: Callable[[Store], T]) -> T:
        """Run `work` once the store has all that has happened so far."""
        return await self.run(lambda: work(self._store()))

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)
        for store in self._stores.values():
            store.close()

    def _store(self) -> Store:
        self._writer.flush()
        if (thread := threading.get_ident()) not in self._stores:
            self._stores[thread] = Store.open(self._writer.path)
        self._stores[thread].reopen_if_replaced()
        return self._stores[thread]
