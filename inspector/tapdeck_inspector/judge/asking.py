"""The two kinds of judge, a model at a URL and a command. Each records what it is asked."""

import asyncio
import os
import time
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from typing import Any, TypeVar

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options import CommandOptions
from tapdeck.options.upstream import Upstream
from tapdeck.prices import Prices, context_window
from tapdeck.records import Recording, Turn
from tapdeck.sources import REBUILT
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck.text import excerpt
from tapdeck.wire.apis import OPENAI_CHAT, write_reply
from tapdeck.wire.http import Ending, Response
from tapdeck.wire.model import Message, Reply, Stop
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.redaction import compile_patterns
from tapdeck_inspector.diagnosis import diagnose_turns
from tapdeck_inspector.drill.commands import Secrets
from tapdeck_inspector.drill.process import run_command
from tapdeck_inspector.judge.endpoint import chat_request, find_endpoint
from tapdeck_inspector.judge.prompts import INSTRUCTIONS
from tapdeck_inspector.resend.sending import send

T = TypeVar("T")

_USUAL_WINDOW = 100_000
_COMMAND_URL = "command://judge"
_ADVICE = {
    "rate_limited": "Wait, and ask again. The answers so far are kept.",
    "quota_exhausted": "Its quota is used up, so asking again will not help yet.",
    "bad_key": "Check the key.",
    "unreachable": "Check that it is running, and check --judge-url.",
}


class WindowTooSmall(TapdeckError):
    """The judge refused a prompt for its length."""


class ModelJudge:
    def __init__(self, model: str, options: CommandOptions) -> None:
        self._options = options
        self._prices = Prices.load(Path(options.prices)) if options.prices else None
        self._endpoint = find_endpoint(model, options.judge_url, os.environ)
        self.secrets = Secrets(os.environ, compile_patterns(options.redact))
        self.name = f"{model} at {Upstream.parse(self._endpoint.url)}"
        self.window = options.judge_window or context_window(model) or _USUAL_WINDOW

    def check(self) -> None:
        """Raise if a prompt could not be sent."""
        self._endpoint.with_key(self._endpoint.request(""), os.environ)

    def ask(self, prompt: str, label: Label) -> Turn:
        id = _wait_for(self._send(prompt, label))
        with Store.open(self._options.store) as store:
            (turn,) = store.turns(Filter(ids=(id,)))
        if turn.call.outcome is Outcome.OK:
            return turn
        call, cause = turn.call, diagnose_turns([turn]).root_cause or ""
        status = f"HTTP {call.status}" if call.outcome is Outcome.HTTP_ERROR else call.outcome
        raise (WindowTooSmall if cause == "context_overflow" else TapdeckError)(
            f"the judge, {self.name}, gave no verdict: {cause or call.outcome} "
            f"({status}: {excerpt(call.error or 'no message', 200)}). "
            + _ADVICE.get(cause, f"`tapdeck show {call.id}` has the call.")
        )

    async def _send(self, prompt: str, label: Label) -> int:
        options = self._options
        request = self._endpoint.with_key(self._endpoint.request(prompt), os.environ)
        try:
            async with aclosing(send([request], options.store, label, self._prices, None)) as calls:
                return (await asyncio.wait_for(anext(calls), options.judge_timeout)).id
        except TimeoutError:
            raise _timed_out(self.name, options) from None


class CommandJudge:
    def __init__(self, command: str, options: CommandOptions) -> None:
        self._command, self._options = command, options
        self.secrets = Secrets(os.environ, compile_patterns(options.redact), command.split())
        self.name = f"the command `{self.secrets.line(command)}`"
        self.window = options.judge_window or _USUAL_WINDOW

    def check(self) -> None:
        """Only running a command shows whether it works."""

    def ask(self, prompt: str, label: Label) -> Turn:
        began, stdin = time.time(), f"{INSTRUCTIONS}\n\n{prompt}\n".encode()
        deadline = time.monotonic() + self._options.judge_timeout
        exit = _wait_for(
            run_command(self._command, os.environ, stdin, lambda: time.monotonic() > deadline)
        )
        if exit.status is None:
            raise _timed_out(self.name, self._options)
        if exit.status:
            said = excerpt(self.secrets.text(exit.stderr.strip() or exit.stdout)[-200:], 200)
            raise TapdeckError(
                f"the judge, {self.name}, exited with {exit.status}: {said or 'it printed nothing'}"
            )
        recording = _as_call(prompt, self.secrets.text(exit.stdout), began, exit.seconds)
        with Store.open(self._options.store, write=True) as store:
            return store.turns(Filter(ids=tuple(store.add(label, [recording]))))[0]


Judge = ModelJudge | CommandJudge


def choose_judge(options: CommandOptions, typed: Mapping[str, object]) -> Judge:
    """Return the judge that the options ask for. One that was typed wins over a config file's."""
    typed_model, typed_command = bool(typed.get("judge")), bool(typed.get("judge_command"))
    if options.judge is not None and options.judge_command and typed_model == typed_command:
        raise SettingError("--judge and --judge-command name two judges. Leave one out.")
    if options.judge_command and not typed_model:
        return CommandJudge(options.judge_command, options)
    if not (model := (options.judge or "").strip()):
        raise SettingError("--judge needs the name of a model")
    return ModelJudge(model, options)


def _as_call(prompt: str, answer: str, began: float, seconds: float) -> Recording:
    """Return what a command was given and what it printed as a chat call, for the store."""
    request, took = chat_request(_COMMAND_URL, None, prompt), int(seconds * 1e6)
    reply = Reply(Message("assistant", answer), stop=Stop.END)
    content_type, chunks = write_reply(OPENAI_CHAT, reply, stream=False, request=request)
    body = b"".join(chunks)
    response = Response(
        200, "OK", (("Content-Type", content_type),), body, took, ((took, len(body)),)
    )
    return Recording(began, REBUILT.name, request, response, Ending.COMPLETE, took)


def _timed_out(name: str, options: CommandOptions) -> TapdeckError:
    return TapdeckError(
        f"the judge, {name}, timed out: it did not answer in {options.judge_timeout:g} s. "
        "Allow more with --judge-timeout."
    )


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as pool:  # `diagnose()` was called in a notebook or an async test
        return pool.submit(asyncio.run, work).result()
