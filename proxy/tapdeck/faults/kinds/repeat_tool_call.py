"""The `repeat_tool_call` fault."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from string import ascii_letters
from typing import Annotated

from msgspec.structs import replace

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import GLOB
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.history import History
from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.threads.pairing import latest_turn, pair


@dataclass(frozen=True)
class RepeatToolCall(Fault):
    """Make the model ignore a tool's result and make the same call again.

    The rule fires on a request that contains the tool's result, and the upstream is not called.
    Without `times`, the agent loops until its own limit stops it. The repeated call has the same
    type as the original (such as `custom` or `shell`), and the same namespace or toolset.
    """

    kind = "repeat_tool_call"
    example = "repeat_tool_call:tool=send_email,times=1"
    alters_answer = False
    follows_tools = True

    tool: Annotated[str, Key(GLOB, "the tool whose call is repeated")] = "*"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if context.exchange.prompt.compacts:  # the model is not asked what to do next
            return await source(context.exchange)
        earlier = context.continuations.calls_before(context.exchange)
        for call in _just_answered(context.exchange.prompt.history, earlier):
            if fnmatchcase(call.name, self.tool) and context.fire(f"called {call.name} again"):
                # The new id has the old one's shape, which some hosts insist on.
                prefix, mark, serial = call.id.rpartition("_")
                serial = "".join(context.rng.choices(ascii_letters, k=max(len(serial), 9)))
                again = replace(call, id=call.id and prefix + mark + serial)
                return context.synthesize_reply(Message("assistant", tool_calls=(again,)))
        return await source(context.exchange)


def _just_answered(history: History, held: Sequence[ToolCall]) -> list[ToolCall]:
    """Return the calls of the model's last turn whose results the request brings.

    `held` stands for that turn where the provider keeps the history.
    """
    turn = latest_turn(history)
    asked = turn.echoed or held
    answered = pair(asked, turn.results)
    return [call for index, call in enumerate(asked) if index in answered]
