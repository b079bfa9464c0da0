"""Where answers come from: the upstream, the mock model or a tape.

Each source describes itself here. Other code asks the description, and never compares a source's
name: `describe(call.source).billed`, and not `call.source in ("replay", "mock")`.
"""

from typing import Protocol

from msgspec import Struct

from tapdeck.records import SourceName


class SourceInfo(Struct, frozen=True):
    name: SourceName
    billed: bool = False
    """A provider charged for the answer."""
    offline: bool = False
    """The answer came from inside tapdeck, so nothing was sent to the request's URL."""
    synthetic: bool = False
    """No real model wrote the answer."""
    replayed: bool = False
    """The answer is a copy of an earlier one, so its cost and timing are not news."""
    imported: bool = False
    """Another program recorded the call, so its URL is not trusted and it may have no timing."""
    rebuilt: bool = False
    """The call was put together from a trace or a log, so its bytes never crossed a wire."""


UPSTREAM = SourceInfo("upstream", billed=True)
MOCK_MODEL = SourceInfo("mock", offline=True, synthetic=True)
REPLAY = SourceInfo("replay", offline=True, replayed=True)
IMPORT = SourceInfo("import", billed=True, imported=True)
REBUILT = SourceInfo("rebuilt", billed=True, imported=True, rebuilt=True)
SOURCES = {source.name: source for source in (UPSTREAM, MOCK_MODEL, REPLAY, IMPORT, REBUILT)}

MOCK = "mock://model"
"""The origin of a request that is bound for the mock model."""


def describe(name: SourceName) -> SourceInfo:
    return SOURCES[name]


class _Answered(Protocol):
    @property
    def source(self) -> SourceName: ...

    @property
    def replays_mock(self) -> bool: ...


def is_mock(call: _Answered) -> bool:
    """Return whether the mock model wrote the answer, now or on the tape that is replayed."""
    source = describe(call.source)
    return source.synthetic or (source.replayed and call.replays_mock)
