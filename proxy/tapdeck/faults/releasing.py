"""Lets a held call go. A release is checked in full first, so a bad one leaves the call waiting."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from tapdeck.errors import SettingError
from tapdeck.faults.holding import NewAnswer, Waiting
from tapdeck.faults.kinds.answer import ScriptedAnswer
from tapdeck.faults.rule import rule_from
from tapdeck.sources.synthetic import asks_for_a_reply, why_unsayable
from tapdeck.wire.apis import read_prompt
from tapdeck.wire.lenient import Object, as_object, dumps, loads

_SHAPE = 'A release is {}, {"request": BODY} or {"answer": {"text": ..., "tool": ...}}'


class AnswerKeys(Struct, frozen=True, forbid_unknown_fields=True):
    """The keys of the `answer` fault. JSON can be given as a value or as text."""

    text: str | UnsetType = UNSET
    tool: str | UnsetType = UNSET
    arguments: dict[str, Any] | str | UnsetType = UNSET
    tool_calls: list[dict[str, Any]] | str | UnsetType = UNSET


class Release(Struct, frozen=True, forbid_unknown_fields=True):
    """With neither field, the call goes on as it is."""

    request: dict[str, Any] | UnsetType = UNSET
    answer: AnswerKeys | UnsetType = UNSET


class Released(Struct, frozen=True):
    id: int
    changed: bool


def read_release(data: bytes) -> Release:
    try:
        return msgspec.convert(loads(data), Release)
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{_SHAPE}: {error}") from None


def release(waiting: Waiting, order: Release) -> Released:
    """Wake the call, or raise SettingError. What is sent back just as it was listed is no change."""
    shown = as_object(waiting.masked.shown)
    if order.request is not UNSET and order.answer is not UNSET:
        raise SettingError('Give "request" or "answer", not both: an answered call is not sent.')
    if order.request is not UNSET:
        if waiting.said is not None:
            raise SettingError('The request has been sent already. Only "answer" can be changed.')
        if _differs(order.request, shown.get("request")):
            waiting.new_request = _checked_request(waiting, order.request)
    elif order.answer is not UNSET:
        keys = msgspec.to_builtins(order.answer)
        if _differs(keys, shown.get("answer")):
            waiting.new_answer = _checked_answer(waiting, keys)
    waiting.released.set()
    return Released(waiting.id, bool(waiting.new_request or waiting.new_answer))


def _differs(one: object, other: object) -> bool:
    """Compare as JSON, in which `1` is not `true`."""
    try:
        return msgspec.json.encode(one, order="sorted") != msgspec.json.encode(
            other, order="sorted"
        )
    except RecursionError:
        raise SettingError("The edit is nested too deeply to be sent.") from None


def _checked_request(waiting: Waiting, edited: Object) -> Object:
    exchange, body = waiting.exchange, as_object(waiting.masked.restore(edited))
    if not body:
        raise SettingError('"request" is empty. It takes the whole body; {} alone changes nothing.')
    prompt = read_prompt(exchange.dialect, exchange.request.target, dumps(body).encode())
    if prompt.stream != exchange.prompt.stream:
        raise SettingError('Keep "stream" as it was, or the client could not read the answer.')
    return body


def _checked_answer(waiting: Waiting, keys: Object) -> NewAnswer:
    if not asks_for_a_reply(waiting.exchange):
        raise SettingError("This call asks no model for a reply, so it cannot be answered by hand.")
    rule = rule_from({"kind": ScriptedAnswer.kind, **waiting.masked.restore(keys)})
    assert isinstance(rule.fault, ScriptedAnswer)
    message = rule.fault.message()
    if reason := why_unsayable(waiting.exchange, message):
        raise SettingError(f"{reason}.")
    return NewAnswer(message, rule.text)
