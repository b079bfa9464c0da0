"""`tapdeck.Proxy`: a proxy for the length of a `with` block, for tests and scripts."""

import asyncio
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.faults import parse_rule
from tapdeck.records import Turn
from tapdeck.server.app import Server, new_event_loop
from tapdeck.server.environment import base_url_variables
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings, fresh_seed
from tapdeck.sources.tape.source import Replay
from tapdeck.store import Filter, Store, default_path
from tapdeck.store.opening import load_index
from tapdeck.store.tapes import Label, check_name, fresh_name
from tapdeck.tapefile import write_tape
from tapdeck.wire.redaction import compile_patterns
from tapdeck.wire.sameness import Normalizer

T = TypeVar("T")


class Proxy:
    """A proxy on a free loopback port. Use it in `with` or `async with`.

    It has a thread of its own, so a blocking client works in either. The arguments are those of
    `tapdeck serve`, and each that can be repeated there takes one string or several. Without `db`,
    calls are recorded in a temporary store, and `replay` looks a name up in the default one.
    """

    def __init__(
        self,
        upstream: str | Iterable[str] = (),
        *,
        faults: str | Iterable[str] = (),
        seed: int | None = None,
        replay: str | PathLike[str] | None = None,
        speed: float = 0,
        on_miss: Literal["error", "live"] = "error",
        fork_at: int | None = None,
        ignore: str | Iterable[str] = (),
        mask: str | Iterable[str] = (),
        redact: str | Iterable[str] = (),
        db: str | PathLike[str] | None = None,
        tape: str | None = None,
    ) -> None:
        if on_miss not in ("error", "live"):
            raise SettingError(f"on_miss is 'error' or 'live', not {on_miss!r}")
        self.tape = check_name(tape or fresh_name())
        self.seed = fresh_seed() if seed is None else seed
        self._db = None if db is None else Path(db)
        self._router = Router(_several(upstream))
        self._rules = tuple(map(parse_rule, _several(faults)))
        self._redact = compile_patterns(_several(redact))
        self._replay = None
        if replay is not None:
            normalizer = Normalizer(_several(ignore), _several(mask), self._redact)
            source = replay if isinstance(replay, str) else Path(replay)
            library = load_index(self._db or default_path(), source, normalizer)
            self._replay = Replay(library, speed, on_miss == "live", fork_at)
        self._stack = ExitStack()
        self._server: Server | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def __enter__(self) -> Self:
        if self._server is not None:
            raise TapdeckError("a Proxy runs once: make another")
        if self._db is None:
            # Kept until this object goes, so that the calls can be read after the block.
            folder = tempfile.mkdtemp(prefix="tapdeck-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._db = Path(folder, "tapdeck.db")
        settings = Settings(
            db=self._db,
            label=Label(self.tape),
            router=self._router,
            redact=self._redact,
            faults=self._rules,
            seed=self.seed,
            replay=self._replay,
        )
        with ExitStack() as stack:
            self._loop = loop = new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="tapdeck", daemon=True)
            thread.start()
            stack.callback(self._end_loop, loop, thread)
            self._server = server = self._await(Server(settings).__aenter__())
            stack.callback(lambda: self._await(_stop(server)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    @property
    def url(self) -> str:
        """The proxy's root. The Anthropic SDK takes `url + "/anthropic"`, Gemini's `"/gemini"`."""
        return self._started.url

    @property
    def base_url(self) -> str:
        """What an OpenAI client takes."""
        return f"{self.url}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point SDKs at this proxy."""
        return base_url_variables(self.url, self._router)

    @property
    def calls(self) -> list[Turn]:
        """The calls on this proxy's tape so far, oldest first, each with its prompt and reply."""
        with self._store() as store:
            return store.turns(Filter(tape=self.tape))

    @property
    def misses(self) -> list[str]:
        """For each request that the replayed tape could not answer, how it differs."""
        replay = self._started.replay
        return [str(miss) for miss in replay.misses] if replay else []

    def add_fault(self, rule: str) -> int:
        """Start applying a rule such as `"drop:at=text,times=1"`, and return its id."""
        parsed = parse_rule(rule)
        return self._on_loop(lambda: self._started.faults.add(parsed))

    def remove_fault(self, id: int) -> None:
        self._on_loop(lambda: self._started.faults.remove(id))

    def clear_faults(self) -> None:
        self._on_loop(self._started.faults.clear)

    def export(self, path: str | PathLike[str]) -> None:
        """Write the calls so far as a tape file."""
        with self._store() as store:
            store.add(self.tape, ())
            recordings = store.recordings(Filter(tape=self.tape))
            write_tape(Path(path), store.tape(self.tape), recordings, store.marks(self.tape))

    @property
    def _started(self) -> Server:
        if self._server is None:
            raise TapdeckError("the proxy has not started: use it in a `with` block")
        return self._server

    def _store(self) -> Store:
        server = self._started
        if self._loop is not None:
            self._await(server.relay.settle())
            server.writer.flush()
        return Store.open(server.settings.db)

    def _await(self, work: Coroutine[Any, Any, T]) -> T:
        if self._loop is None:
            work.close()
            raise TapdeckError("the proxy is not running")
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _on_loop(self, action: Callable[[], T]) -> T:
        async def act() -> T:
            return action()

        return self._await(act())

    def _end_loop(self, loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
        self._await(loop.shutdown_asyncgens())
        self._await(loop.shutdown_default_executor())
        self._loop = None
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _stop(server: Server) -> None:
    await server.relay.settle()
    await server.__aexit__()


def _several(values: str | Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)
