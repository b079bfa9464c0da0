"""The routes that give a session's calls and diagnosis, as `calls --json` and `diagnose --json` do."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aiohttp import web

from tapdeck.options import CommandOptions
from tapdeck.records import Call
from tapdeck.server.openapi import Operation
from tapdeck.server.sessions.registry import Sessions
from tapdeck.server.sessions.routes import SESSION, query_switch
from tapdeck.store import Filter, Store
from tapdeck_inspector.summaries import full_call, json_text

# The rules are imported only when they are needed, or every proxy would start later.
if TYPE_CHECKING:
    from tapdeck_inspector.diagnosis.settings import RuleSettings


class FullCall(Call, frozen=True):
    """A call and, with `?full=true`, its answer."""

    text: str = ""
    reasoning: str = ""
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] = []  # noqa: RUF012  (msgspec copies it)


def operations() -> list[Operation]:
    from tapdeck_inspector.diagnosis import Diagnosis

    full = {"full": "Add each answer's text and tool calls."}
    return [
        Operation(
            "listCalls", "GET sessions/{id}/calls", "List its calls.", list[FullCall], switches=full
        ),
        Operation("diagnose", "GET sessions/{id}/diagnosis", "Diagnose its calls.", Diagnosis),
    ]


def routes(sessions: Callable[[], Sessions], options: CommandOptions) -> list[web.RouteDef]:
    if options.mute:  # so that a misspelt code is refused at the start
        _rule_settings(options)

    async def report(request: web.Request, read: Callable[[Store, Filter], object]) -> web.Response:
        body = await sessions().read(
            request.match_info["id"], lambda store, calls: json_text(read(store, calls), indent=-1)
        )
        return web.Response(body=body, content_type="application/json")

    async def list_calls(request: web.Request) -> web.Response:
        full = query_switch(request, "full", default=False)
        return await report(request, _full_calls if full else Store.calls)

    async def diagnose(request: web.Request) -> web.Response:
        is_open = sessions().is_open(request.match_info["id"])

        def read(store: Store, calls: Filter) -> object:
            from tapdeck_inspector.diagnosis import diagnose_turns
            from tapdeck_inspector.reproducing import Reproducer

            turns, rules = store.turns(calls), _rule_settings(options)
            found = diagnose_turns(turns, rules.names, mute=rules.mute, tape_is_open=is_open)
            return Reproducer.of(store, store.tape(turns[0].call.tape)).fit(found)

        return await report(request, read)

    return [web.get(f"{SESSION}/calls", list_calls), web.get(f"{SESSION}/diagnosis", diagnose)]


def _rule_settings(options: CommandOptions) -> "RuleSettings":
    from tapdeck_inspector.diagnosis.settings import RuleSettings

    return RuleSettings.of(options)


def _full_calls(store: Store, calls: Filter) -> object:
    return [full_call(turn) for turn in store.turns(calls)]
