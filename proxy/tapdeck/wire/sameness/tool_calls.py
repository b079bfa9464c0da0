"""When two tool calls count as the same one. The guards and the diagnosis must agree on this."""

from collections.abc import Hashable

import msgspec

from tapdeck.wire.model import ToolCall
from tapdeck.wire.threads import HANDOFF


def identity(call: ToolCall) -> Hashable:
    """Equal for equal calls, whatever their ids, their spacing and the order of their keys."""
    handoff = HANDOFF.match(call.name)
    # A handoff that names its receiver has only a reason for arguments, and a new one every time.
    if handoff and handoff[1].lower() not in ("", "agent"):
        return call.name
    return call.namespace, call.name, hash(msgspec.json.encode(call.parsed, order="sorted"))
