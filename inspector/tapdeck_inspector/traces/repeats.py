"""Finds the model calls that two libraries both noted, in spans of which neither holds the other.

A framework's callback and an instrumented SDK do that. Calls that one library noted are never
merged, since an agent may really send the same request twice at once.
"""

from collections import deque

from msgspec.structs import replace

from tapdeck_inspector.traces.model import ModelCall, Trace

_CALLS_AT_ONCE = 64
"""How far back a call's twin is looked for."""


def without_repeats(traces: list[Trace]) -> list[Trace]:
    """Keep the twin that started later, which is closer to the wire, unless it lacks the answer."""
    calls = [step for trace in traces for step in trace.steps if isinstance(step, ModelCall)]
    recent, repeats = deque[ModelCall](maxlen=_CALLS_AT_ONCE), set[ModelCall]()
    for call in sorted(calls, key=lambda call: call.started_at or 0):
        if twin := next((earlier for earlier in recent if _are_twins(earlier, call)), None):
            recent.remove(twin)
            repeats.add(call if twin.answered and not call.answered else twin)
        else:
            recent.append(call)
    return [replace(one, steps=[s for s in one.steps if s not in repeats]) for one in traces]


def _are_twins(earlier: ModelCall, later: ModelCall) -> bool:
    at_once = later.started_at and earlier.ended_at and later.started_at < earlier.ended_at
    if not at_once or earlier.library == later.library:
        return False
    if earlier.reply.response_id and later.reply.response_id:
        return earlier.reply.response_id == later.reply.response_id
    return _gist(earlier) == _gist(later)


def _gist(call: ModelCall) -> object:
    """Return what two libraries agree on. They spell arguments and results differently."""
    asked = next((one.text for one in call.prompt.history if one.role == "user"), None)
    said = call.reply.message
    return asked, said.text, [one.name for one in said.tool_calls], bool(call.error)
