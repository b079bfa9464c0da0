"""One call of a decorated function, by way of the proxy."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tapdeck.errors import TapdeckError
from tapdeck.tools import exceptions, values
from tapdeck.tools.link import Link, Tag


class FunctionCall:
    def __init__(
        self,
        url: str,
        name: str,
        function: Callable[..., Any],
        ignored: set[str],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._name, self._function, self._ignored = name, function, ignored
        self._arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        self._call = partial(function, *args, **kwargs)
        self._connect = partial(Link, url, {"name": name})
        self._sent: bytes | None = None
        """What the function returned or raised, as it was sent to the proxy."""
        self._result: Any = None
        self._error: Exception | None = None

    def run(self) -> Any:
        with self._connect() as link:
            self._ask(link)
            if (frame := link.receive())[0] is Tag.SERVER:
                try:
                    self._result = self._call()
                except Exception as error:  # noqa: BLE001  (it is recorded, and then raised again)
                    self._error = error
                self._report(link)
                frame = link.receive()
        return self._outcome(*frame)

    async def run_async(self) -> Any:
        # A thread of its own, since calls that a fault holds up would exhaust the loop's pool.
        with ThreadPoolExecutor(1, "tapdeck-tool") as thread, self._connect() as link:
            receive = partial(asyncio.get_running_loop().run_in_executor, thread, link.receive)
            self._ask(link)
            if (frame := await receive())[0] is Tag.SERVER:
                try:
                    self._result = await self._call()
                except Exception as error:  # noqa: BLE001  (as above)
                    self._error = error
                self._report(link)
                frame = await receive()
        return self._outcome(*frame)

    def _ask(self, link: Link) -> None:
        kept = {name: one for name, one in self._arguments.items() if name not in self._ignored}
        # Two classes may each have a method of this name, and one must not pass for the other.
        if (first := next(iter(self._arguments), "")) in kept.keys() & {"self", "cls"}:
            owner = kept[first]
            if first == "self" or isinstance(owner, type):
                kept[first] = (type(owner) if first == "self" else owner).__name__
        self._send(link, Tag.CLIENT, partial(values.write_arguments, kept))

    def _report(self, link: Link) -> None:
        if self._error is None:
            write = partial(values.write_result, self._result, self._function)
        else:
            write = partial(exceptions.write_exception, self._error)
        self._sent = self._send(link, Tag.SERVER, write)

    def _send(self, link: Link, tag: Tag, write: Callable[[], bytes]) -> bytes:
        """Send a value. If it does not fit in JSON, tell the proxy, as an agent may hide the error."""
        try:
            data = write()
        except values.NotJson as error:
            problem = f"the tool {self._name} cannot be put on the tape: {error}"
            link.send(Tag.REFUSED, problem.encode(errors="replace"))
            link.receive()
            raise TapdeckError(problem) from None
        link.send(tag, data)
        return data

    def _outcome(self, tag: Tag, data: bytes) -> Any:
        if tag is Tag.CUT:
            raise ConnectionResetError(data.decode(errors="replace"))
        if tag is not Tag.CLIENT:
            raise TapdeckError(data.decode(errors="replace"))
        if data == self._sent:  # no fault changed it, so the caller gets the very same object
            if self._error is not None:
                raise self._error
            return self._result
        answer = values.read_answer(data)
        if "exception" in answer:
            raise exceptions.read_exception(answer["exception"])
        return values.read_result(answer, self._function)
