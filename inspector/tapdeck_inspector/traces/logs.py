"""Logs of messages: a list of them, or a request that holds one, or several such requests.

A log has no calls in it. Each answer of the model stands for one, whose prompt is all before it.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.text import excerpt
from tapdeck.wire.lenient import Object, as_object, as_objects
from tapdeck.wire.model import Message, Prompt, Reply
from tapdeck.wire.threads.pairing import latest_turn, pair
from tapdeck_inspector.traces import messages, payloads
from tapdeck_inspector.traces.model import ModelCall, Step, ToolRun, Trace

_LISTS = ("messages", "input", "contents", "items")


class LoggedMessage(Struct, frozen=True):
    position: int
    """The place, from 1, of the item that it came from. One item can hold several results."""
    message: Message
    reply: Reply | None = None
    """For a message of the model, all that the item says about that answer."""


class MessageLog(Struct, frozen=True):
    prompt: Prompt
    """The tools, the settings, and the instructions if they are outside the list. No history."""
    entries: list[LoggedMessage]


def _list_in(request: Object) -> list[Any] | None:
    if "role" in request:
        return None
    if "messages" in request:
        return request["messages"] if type(request["messages"]) is list else []
    answer = request["output"] if type(request.get("output")) is list else []
    if type(request.get("input")) is str and any(map(messages.is_message, answer)):
        return [{"role": "user", "content": request["input"]}, *answer]
    lists = (request[name] for name in _LISTS if type(request.get(name)) is list)
    return next((one + answer for one in lists if any(map(messages.is_message, one))), None)


def _requests(log: Any) -> list[tuple[Object, list[Any]]]:
    held = [(one, items) for one in as_objects(log) if (items := _list_in(one)) is not None]
    return held or [({}, log if type(log) is list else [log])]


def fits(log: Any) -> bool:
    return any(request or any(map(messages.is_message, items)) for request, items in _requests(log))


def read_logs(log: Any) -> list[MessageLog]:
    """Read each conversation in a file. Positions go on counting from one to the next.

    A program that logs every request writes one conversation many times, and only the last counts.
    """
    requests, logs, first = _requests(log), [], 1
    for (request, items), (_, later) in zip(requests, [*requests[1:], ({}, [])], strict=True):
        if not (len(later) > len(items) and later[: len(items)] == items):
            entries = list(read_entries(items, count(first)))
            logs.append(MessageLog(payloads.prompt_of(request, []), entries))
        first += len(items)
    return logs


def read_entries(items: list[Any], positions: Iterator[int]) -> Iterator[LoggedMessage]:
    thought: LoggedMessage | None = None
    for item, position in zip(items, positions, strict=False):
        if type(item) is not dict and not messages.is_pair(item):
            continue
        _check_role(item, position)
        for message in messages.read_message(item):
            if thought and message.role == "assistant":
                message = messages.join(thought.message, message)
            elif thought:
                yield thought
            thought, entry = None, LoggedMessage(position, message)
            if message.role == "assistant":
                reply = payloads.with_notes(Reply(message), messages.fields_of(item))
                entry = replace(entry, reply=reply)
            # Reasoning that is an item of its own belongs to the answer after it.
            if message.reasoning and not (message.text or message.tool_calls):
                thought = entry
            else:
                yield entry
    if thought:
        yield thought


def _check_role(item: Any, position: int) -> None:
    fields = messages.fields_of(item)
    role = messages.role_in(fields)
    named = "role" in fields or not messages.is_message(item)
    if type(item) is dict and named and role not in messages.ROLES:
        raise TapdeckError(
            f"Message {position} of the log has the role {excerpt(role, 40)!r}."
            f" It must be one of {', '.join(messages.ROLES)}."
        )


def read(log: Any) -> list[Trace]:
    if any({"dialect", "outcome", "tape"} <= as_object(one).keys() for one in as_objects(log)):
        raise TapdeckError(
            "This is tapdeck's JSON Lines export, which cannot be read back. Export a .tape file."
        )
    return [Trace(list(_steps(one))) for one in read_logs(log)]


def _steps(log: MessageLog) -> Iterator[Step]:
    prompt, history = log.prompt, log.prompt.history
    for message, reply in _turns(log.entries):
        if message.role == "system" and not len(history):
            instructions = "\n\n".join(filter(None, (prompt.instructions, message.text)))
            prompt = replace(prompt, instructions=instructions)
            continue
        # Words that open a conversation, before anyone has asked, are the program's greeting.
        if reply and (len(history) or message.tool_calls):
            yield ModelCall(prompt=replace(prompt, history=history), reply=reply)
        history = history.extend([message])
    # No later call has the results with which the log ends.
    asked, results = latest_turn(history)
    for result, index in zip(results, pair(asked, results), strict=True):
        if index is not None:
            error = (result.text or "error") if result.is_error else None
            yield ToolRun(call=asked[index], result=result.text, error=error)


def _turns(entries: list[LoggedMessage]) -> list[tuple[Message, Reply | None]]:
    """Return the messages, with the items that make up one answer joined."""
    turns: list[tuple[Message, Reply | None]] = []
    for entry in entries:
        if (
            entry.reply
            and turns
            and turns[-1][1]
            and messages.continues(turns[-1][0], entry.message)
        ):
            said = messages.join(turns.pop()[0], entry.message)
            turns.append((said, replace(entry.reply, message=said)))
        else:
            turns.append((entry.message, entry.reply))
    return turns
