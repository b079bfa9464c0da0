"""What a replay does for tools that it does not do for models.

- Some requests are not looked up: those of the tools that the user lets run, and MCP's pings and
  notifications, of which a client sends any number.
- A server's own messages wait for their turn. If a server asked the user a question in the middle
  of a call, the recorded result is held back until the client has answered it again.
- A tool that was recorded and never arrives has probably gone round the proxy, and really run.
  A trace has the agent's tools whether or not they can come through tapdeck, so none is expected.
"""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from tapdeck.pipeline import Answer, Exchange
from tapdeck.sources import MOCK
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.wire.tools import FUNCTION_ORIGIN, MCP, STDIO_ORIGIN, Purpose, ToolRequest

_OF_A_SESSION = (Purpose.HANDSHAKE, Purpose.LISTEN, Purpose.ANSWER, Purpose.SIGNAL)
_PROMPTS_THE_SERVER = (Purpose.RUN, Purpose.HANDSHAKE, Purpose.LIST, Purpose.ANSWER)


class ToolReplay:
    def __init__(self, index: RecordingIndex, live: Sequence[str], *, any_may_run: bool) -> None:
        """`live` are globs for the tools that really run. With `any_may_run`, a miss does too."""
        self._index, self._globs, self._any_may_run = index, live, any_may_run
        self._recorded: dict[str, list[tuple[IndexedCall, ToolRequest]]] = defaultdict(list)
        for entry in index.entries:
            if tool := entry.read.callee.tool:
                self._recorded[tool.server].append((entry, tool))
        self._arrived: set[str] = set()
        self._begun: dict[IndexedCall, asyncio.Event] = defaultdict(asyncio.Event)
        self._ended: dict[IndexedCall, asyncio.Event] = defaultdict(asyncio.Event)
        self._run_live: dict[str, ToolRequest] = {}
        self.ran_live: dict[str, int] = defaultdict(int)

    def is_live(self, tool: ToolRequest) -> bool:
        """Return whether this runs a tool that --live-tools names."""
        return any(_fits(tool, glob) for glob in self._globs)

    def goes_live(self, exchange: Exchange, tool: ToolRequest) -> bool:
        """Note a request's arrival, and return whether it passes the tape by."""
        self._arrived.add(tool.server)
        if self.is_live(tool):
            self._run_live[tool.title] = tool
            self.ran_live[tool.title] += 1
            return True
        # A real server over HTTP knows no recorded session. One on stdio is told when it starts.
        over_http = not (exchange.channel or exchange.request.url.startswith(MOCK))
        if over_http and tool.purpose in _OF_A_SESSION:
            recorded = self._recorded.get(tool.server, ())
            return self._any_may_run or any(self.is_live(one) for _, one in recorded)
        return False

    def began(self, entry: IndexedCall, exchange: Exchange) -> None:
        self._begun[entry].set()
        exchange.cleanups.append(self._ended[entry].set)

    def missed(self, tool: ToolRequest) -> None:
        """Stop holding a server's messages back, since what they wait for may never come."""
        for entry, _ in self._recorded.get(tool.server, ()):
            self._begun[entry].set()
            self._ended[entry].set()

    async def turn_of(self, entry: IndexedCall, tool: ToolRequest, at_us: int) -> None:
        """Wait until the client has again done what it had done by this point of a recording."""
        at, listens = entry.started_at + at_us / 1e6, tool.purpose is Purpose.LISTEN
        earlier = (self._prompts if listens else self._answers).get(tool.server, [])
        place = bisect_left(earlier, at, key=lambda one: one.started_at)
        if place and (cause := earlier[place - 1]).started_at > entry.started_at:
            await (self._ended if listens and cause.ended_at < at else self._begun)[cause].wait()

    def not_needed(self, played: Collection[IndexedCall]) -> set[IndexedCall]:
        """Return the recordings that a faithful replay may leave unused."""
        spare = {
            entry
            for recorded in self._recorded.values()
            for entry, tool in recorded
            if self.is_live(tool)
            or entry.rebuilt
            or (tool.call is None and tool.purpose is not Purpose.ANSWER)
        }
        return spare | self._made_by_tools(played)

    def bypassed(self, played: Collection[IndexedCall]) -> Iterator[str]:
        """Yield each tool that never arrived, although the run came to the place of its call."""
        inner = self._made_by_tools(played)
        for server, recorded in self._recorded.items():
            outer = [
                (entry, tool) for entry, tool in recorded if not (entry in inner or entry.rebuilt)
            ]
            if server in self._arrived or not outer or not outer[0][0].request().tool_name:
                continue
            for entry, tool in recorded:
                if tool.call and not self.is_live(tool) and self._witness(entry, server) in played:
                    yield tool.title
                    break

    def conversations_inside(self, entry: IndexedCall) -> set[IndexedCall]:
        """Return the model calls of the conversations that began while a local tool ran."""
        inner: set[IndexedCall] = set()
        for one in self._index.entries if _is_local(entry) else ():
            during = entry.started_at <= one.started_at < entry.ended_at >= one.ended_at
            begun_inside = one.parent is None or one.parent in inner
            if during and begun_inside and one.tape is entry.tape and one.read.dialect:
                inner.add(one)
        return inner

    def own_addresses(self, played: Collection[IndexedCall]) -> Iterator[tuple[str, str]]:
        """Yield each HTTP tool whose replayed answers name its real address, with that address."""
        for server, recorded in self._recorded.items():
            for entry, tool in recorded:
                if entry not in played or tool.protocol is MCP:
                    continue
                recording = entry.recording()
                origin = "/".join(recording.request.url.split("/")[:3])
                body = recording.response.body.replace(b"\\/", b"/") if recording.response else b""
                if origin.startswith("http") and f"{origin}/".encode(errors="replace") in body:
                    yield server, origin
                    break

    @property
    def idle_globs(self) -> list[str]:
        """The globs of --live-tools that name no tool on the tape, and none that was called."""
        recorded = (tool for its in self._recorded.values() for _, tool in its)
        tools = [*self._run_live.values(), *recorded]
        return [glob for glob in self._globs if not any(_fits(tool, glob) for tool in tools)]

    def _witness(self, entry: IndexedCall, server: str) -> IndexedCall | None:
        """Return the call that shows whether the run got to this one.

        That is the next call to someone else. If the run ended with this tool, it is the last before.
        """
        own = {one for one, _ in self._recorded[server]}
        others = [
            one
            for one in self._index.entries
            if one.tape is entry.tape and one.read.callee.kind != "other" and one not in own
        ]
        later = (one for one in others if one.started_at >= entry.ended_at)
        earlier = (one for one in reversed(others) if one.started_at <= entry.started_at)
        return next(later, None) or next(earlier, None)

    def _made_by_tools(self, played: Collection[IndexedCall]) -> set[IndexedCall]:
        """Return the calls made while a local tool ran, whose own they may be. It has not run now."""
        inner: set[IndexedCall] = set()
        ends: dict[object, float] = defaultdict(float)
        for entry in self._index.entries if self._recorded else ():
            if entry.ended_at <= ends[entry.tape]:
                inner.add(entry)
            elif entry in played and entry.read.callee.kind == "tool" and _is_local(entry):
                ends[entry.tape] = entry.ended_at
        return inner

    @cached_property
    def _prompts(self) -> dict[str, list[IndexedCall]]:
        return self._by_server(_PROMPTS_THE_SERVER)

    @cached_property
    def _answers(self) -> dict[str, list[IndexedCall]]:
        return self._by_server([Purpose.ANSWER])

    def _by_server(self, purposes: Collection[Purpose]) -> dict[str, list[IndexedCall]]:
        return {
            server: sorted(
                (entry for entry, tool in recorded if tool.purpose in purposes),
                key=lambda entry: entry.started_at,
            )
            for server, recorded in self._recorded.items()
        }


def plain_answer(tool: ToolRequest) -> Answer | None:
    """Return what any server says to a ping, a notification or a GET. Else return None."""
    if tool.method == "GET" and tool.purpose is Purpose.LISTEN:
        return Answer.of(405, (), b"")
    if tool.purpose is not Purpose.SIGNAL:
        return None
    if tool.id is not None:
        return Answer.of(*MCP.write_result(tool, {}))
    return Answer.of(200 if tool.method == "DELETE" else 202, (), b"")


def _fits(tool: ToolRequest, glob: str) -> bool:
    names = (tool.call.name, tool.server) if tool.call else ()
    return any(fnmatchcase(name.lower(), glob.lower()) for name in names)


def _is_local(entry: IndexedCall) -> bool:
    return entry.recording().request.url.startswith((FUNCTION_ORIGIN, STDIO_ORIGIN))
