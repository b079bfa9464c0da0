"""`tapdeck.Proxy`: a proxy for the length of a `with` block, for tests and scripts."""

import asyncio
import inspect
import logging
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.faults import parse_rule
from tapdeck.options import PROXY_OPTIONS, Assignment, Options, from_arguments, resolve
from tapdeck.records import Turn
from tapdeck.server.app import Server, new_event_loop
from tapdeck.server.settings import Settings
from tapdeck.server.tape_files import export_tape
from tapdeck.store import Filter, Store
from tapdeck.tools.finding import announce

T = TypeVar("T")
P = ParamSpec("P")
log = logging.getLogger(__name__)


def _with_signature_of(
    options: Callable[P, Options],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    """Give a constructor the signature of `Options`, for type checkers, editors and `help`."""

    def decorate(init: Callable[..., None]) -> Callable[Concatenate[Any, P], None]:
        signature = inspect.signature(Options.__init__)
        # At run time the annotations are the descriptors' types, which would only be noise.
        plain = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
        vars(init)["__signature__"] = signature.replace(parameters=plain)
        return init

    return decorate


class Proxy:
    """A proxy on a free loopback port, for the length of one `with` or `async with` block.

        with Proxy(upstream="mock", faults="error:status=503,times=1") as proxy:
            client = openai.OpenAI(base_url=proxy.base_url, api_key="x")
            client.responses.create(model="gpt-4o", input="Hello!")
        assert [turn.call.status for turn in proxy.calls] == [503, 200]

    It runs in a thread of its own, so a blocking client works in both kinds of block.

    The arguments are the options of `tapdeck serve`, and are applied on top of the config file. An
    option that can be repeated takes a string or a list. `faults` is `--fault`, `fault_files` is
    `--faults`, and `tools` is `--tool`. Without `db`, calls are recorded in a temporary store, and
    `replay` looks for a tape's name in your usual store. An invalid option raises `TapdeckError`.
    """

    @_with_signature_of(Options)
    def __init__(self, upstream: object = (), **arguments: object) -> None:
        arguments["tape"] = arguments.get("tape") or None
        given = from_arguments({"upstream": upstream, **arguments})
        resolved = resolve(given, PROXY_OPTIONS.values(), "Proxy")
        for warning in resolved.warnings:
            log.warning("%s", warning)
        self._prepare(Settings.load(Options(**resolved.values)), given)

    def _prepare(self, settings: Settings, given: Iterable[Assignment]) -> None:
        self.tape: str = settings.label.name
        self.seed: int = settings.seed
        self._settings = settings
        self._temporary = not any(one.option.name == "db" for one in given)
        self._stack = ExitStack()
        self._server: Server | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def __enter__(self) -> Self:
        if self._server is not None:
            raise TapdeckError("a Proxy runs once: make another")
        settings = self._settings
        if self._temporary:
            # Kept until this object goes, so that the calls can be read after the block.
            folder = tempfile.mkdtemp(prefix="tapdeck-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            settings = replace(settings, db=Path(folder, "tapdeck.db"))
        with ExitStack() as stack:
            self._loop = loop = new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="tapdeck", daemon=True)
            thread.start()
            stack.callback(self._end_loop, loop, thread)
            self._server = server = self._await(Server(settings).__aenter__())
            stack.callback(lambda: self._await(_stop(server)))
            stack.enter_context(announce(server.url))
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
        """The proxy's root URL. Add `/anthropic` or `/gemini` to get a base URL for those SDKs."""
        return self._started.url

    @property
    def base_url(self) -> str:
        """The base URL to give an OpenAI client."""
        return f"{self.url}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point SDKs at this proxy. Give them to a subprocess."""
        return self._started.variables

    @property
    def calls(self) -> list[Turn]:
        """The calls on this proxy's tape so far, oldest first, each with its prompt and reply.

        You can still read them after the `with` block has ended.
        """
        with self._store() as store:
            if self._started.writer.crash:
                raise TapdeckError(f"the calls are not known: {self._started.recording_problem}")
            return store.turns(Filter(tape=self.tape))

    @property
    def misses(self) -> list[str]:
        """A message for each request that a replay could not answer, saying how it differs."""
        replay = self._started.replay
        return [str(miss) for miss in replay.misses] if replay else []

    def add_fault(self, rule: str) -> int:
        """Add a fault rule such as `"drop:at=text,times=1"`, and return its id.

        An invalid rule raises `TapdeckError`.
        """
        parsed = parse_rule(rule)
        return self._on_loop(lambda: self._started.faults.add(parsed))

    def remove_fault(self, id: int) -> None:
        """Remove the rule for which `add_fault` returned this id, or raise `TapdeckError`."""
        if id not in self._on_loop(lambda: [one.id for one in self._started.faults.list()]):
            raise TapdeckError(f"No rule has the id {id}. Use an id that `add_fault` returned.")
        self._on_loop(lambda: self._started.faults.remove(id))

    def clear_faults(self) -> None:
        """Remove every fault rule, including those that the proxy was started with."""
        self._on_loop(self._started.faults.clear)

    def export(self, path: str | PathLike[str]) -> None:
        """Write the calls so far as a tape file, which `replay` can read.

        A file that already holds the same run is left as it is. This raises `TapdeckError` if any
        call could not be recorded, or if the file cannot be written.
        """
        with self._store() as store:
            export_tape(self._started, store, Path(path), {})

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
