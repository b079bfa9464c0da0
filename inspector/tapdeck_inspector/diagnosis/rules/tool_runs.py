"""Rules for what only the tools' own traffic shows.

A failure that the model was told of is judged in recovery.py, which cites the run as well. The
rules here leave those out, so that nothing is reported twice.
"""

from collections.abc import Iterator

from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import ListedTool
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.tools import Purpose
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.results import ResultKind, assess
from tapdeck_inspector.diagnosis.run import (
    Observation,
    TranscribedRun,
    answered,
    cite,
    delivered,
)
from tapdeck_inspector.diagnosis.tool_failures import (
    WHAT_HAPPENED,
    cite_failure,
    failure_in_run,
    is_a_process,
    title,
)
from tapdeck_inspector.diagnosis.transcript import AssessedToolUse
from tapdeck_inspector.diagnosis.verdict import quote

_PLACEHOLDER = LazyPattern(
    r"undefined|\[object \w+\]|<(?:coroutine|generator|async_generator) object .*>"
    r"|<[\w.]+ object at 0x\w+>"
)
"""What is left of a result that was not awaited, or was turned into text the wrong way."""
_WORD = LazyPattern(r"[^\W_]{2,}")
_COMPARED = 20_000
_ENOUGH_WORDS = 5


def failed_runs(run: TranscribedRun) -> Iterator[Observation]:
    told = {
        turn.call.id
        for transcript in run.transcripts
        for use in transcript.uses
        for turn in run.failed_runs(use)
        if use.kind is ResultKind.ERROR or (use.command and _only_the_command_failed(turn))
    }
    for turn in run.failed_tool_calls:
        code = failure_in_run(run, turn)
        if code is None or turn.call.housekeeping or turn.call.id in told:
            continue
        later = [one for one in run.turns if one.started_at > turn.started_at]
        asked = run.by_id.get(turn.call.caused_by)
        if any(_same_tool(one, turn) and delivered(one) for one in later):
            sequel, confidence, fatal = "and a later call of it worked", 0.6, False
        elif asked and asked.call.id in run.continued:
            sequel, confidence, fatal = "and the model was not told of an error", 0.75, False
        else:
            stopped = not any(answered(one) for one in later if not one.call.housekeeping)
            sequel = "and the run stopped there" if stopped else "and the run went on"
            confidence, fatal = (0.9, not run.live) if stopped else (0.6, False)
        # To an HTTP API, "not found" is an ordinary answer.
        if turn.call.status == 404 and not turn.call.injections and not (fatal and asked):
            confidence = 0.4
        summary = f"{title(turn)} {WHAT_HAPPENED[code]}, {sequel}."
        about = (run.step(turn), run.episode(turn))
        yield Observation(code, confidence, summary, (cite_failure(turn),), about, fatal)


def _only_the_command_failed(turn: ThreadedTurn) -> bool:
    """A shell's server marks a command that exits non-zero as an error, though it did its job."""
    return turn.call.outcome is Outcome.TOOL_ERROR and not turn.call.injections


def _same_tool(one: ThreadedTurn, other: ThreadedTurn) -> bool:
    return len({(t.call.server, t.call.tool, t.call.method) for t in (one, other)}) == 1


def failed_servers(run: TranscribedRun) -> Iterator[Observation]:
    """Report a server that did not start or that died, unless a run of its tools shows that."""
    failed = [turn for turn in run.failed_tool_calls if failure_in_run(run, turn)]
    shown = {turn.call.server for turn in failed if turn.call.tool or _is_start(turn)}
    for turn in failed:
        server, starting = turn.call.server, _is_start(turn)
        if not turn.call.housekeeping or (server in shown and not starting):
            continue
        later = [one for one in run.turns if one.started_at >= turn.ended_at and delivered(one)]
        came_back = any(one.call.server == server and _shows_life(one) for one in later)
        went_on = came_back or any(one.call.server is None for one in later)
        # Clients try one handshake after another, and reopen a stream that has broken.
        needed = turn.call.injections or turn.call.outcome is Outcome.UNREACHABLE
        if needed or (starting and not came_back):
            confidence = 0.6 if came_back else 0.9
        elif went_on and not starting and is_a_process(turn):
            confidence = 0.6  # with nothing after it, the agent may have stopped its server
        elif came_back:
            continue
        else:
            confidence = 0.4
        what = "did not start" if starting else "died, or its connection broke"
        yield Observation(
            "tool_server_down",
            confidence,
            f"The server {server} {what}{', and then came back' if came_back else ''}.",
            (cite_failure(turn),),
            tuple(episode for _, episode in run.episodes()) if not came_back else (),
            fatal=starting and not went_on and not run.live,
        )


def _is_start(turn: ThreadedTurn) -> bool:
    request = turn.turn.tool
    return request is not None and request.purpose in (Purpose.HANDSHAKE, Purpose.LIST)


def _shows_life(turn: ThreadedTurn) -> bool:
    """A stream or a notification counts as delivered even where no server took it."""
    request = turn.turn.tool
    return request is not None and request.purpose not in (Purpose.LISTEN, Purpose.SIGNAL)


def lost_results(run: TranscribedRun) -> Iterator[Observation]:
    """Report a tool that returned data, of which the model got nothing.

    Agents reformat and shorten results, so one word in common is enough to pass, and a text with
    none is only a hint.
    """
    for transcript, episode in run.episodes():
        for use in episode.uses:
            source = run.own_answer(use)
            if source is None or use.result is None or use.kind is ResultKind.ERROR:
                continue
            kind, gist = assess(source.reply.message)
            if kind is ResultKind.DATA and (confidence := _loss(gist, use)):
                yield Observation(
                    "tool_result_lost",
                    confidence,
                    f"{title(source)} returned data, and the model got none of it.",
                    (cite(source, gist), use.cite_result()),
                    (transcript.episode_of[use.asked],),
                )


def _loss(gist: str, use: AssessedToolUse) -> float:
    """Return how sure it is that the model got nothing of this text, or 0."""
    assert use.result is not None
    sent = use.result.message
    had, got = (set(_WORD.findall(text[:_COMPARED].lower())) for text in (gist, sent.text))
    if sent.attachments or not had or gist in sent.text:
        return 0
    if use.kind is ResultKind.BLANK or _PLACEHOLDER.fullmatch(use.gist):
        return 0.8
    if had & got:
        return 0
    if use.kind is ResultKind.EMPTY:
        return 0.8 if use.gist in ("None", "null", "{}") else 0.4
    return 0.4 if len(had) >= _ENOUGH_WORDS and gist.isascii() else 0


def changed_tools(run: TranscribedRun) -> Iterator[Observation]:
    known: dict[tuple[str | None, str], tuple[ThreadedTurn, ListedTool]] = {}
    for turn in run.turns:
        for tool in () if turn.call.injections else turn.reply.listed_tools:
            earlier, old = known.get((turn.call.server, tool.name), (turn, tool))
            known[turn.call.server, tool.name] = turn, tool
            if old == tool:
                continue
            before, after = _parts(old), _parts(tool)
            part = next((part for part in after if before[part] != after[part]), "schema")
            pairs = enumerate(zip(before[part], after[part], strict=False))
            at = next(
                (i for i, (a, b) in pairs if a != b), min(len(before[part]), len(after[part]))
            )
            yield Observation(
                "tool_changed",
                0.8,
                f"The {part} of {tool.name} on {turn.call.server} changed during the run.",
                (
                    quote(turn.call.id, None, after[part] or "(none)", at),
                    quote(earlier.call.id, None, before[part] or "(none)", at),
                ),
            )


def _parts(tool: ListedTool) -> dict[str, str]:
    hints = {"readOnlyHint": tool.read_only, "idempotentHint": tool.idempotent}
    return {
        "description": tool.description,
        "annotations": dumps(hints),
        "schema": dumps(tool.schema),
    }


RULES = (failed_runs, failed_servers, lost_results, changed_tools)
