"""Prints calls and tapes, as tables and as single lines."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from rich.console import Console
from rich.text import Text

from tapdeck.records import Call, SourceName, Tape
from tapdeck.sources import describe
from tapdeck.store import Filter, Store
from tapdeck.text import plural
from tapdeck.wire.apis import DIALECTS, stop_for
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Stop, ToolCall
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.totals import total
from tapdeck_inspector.summaries import call_title, is_for_a_tool, is_undated, known_status
from tapdeck_inspector.terminal import (
    UNKNOWN,
    TableColumn,
    clock,
    millis,
    one_line,
    print_table,
    tokens,
)
from tapdeck_inspector.views.totals import cost, mock_share, mock_tag, show_price_advice, token_sum

_STYLES = {Outcome.OK: "green", Outcome.IN_FLIGHT: "cyan", Outcome.CLIENT_DROPPED: "yellow"}
INJECTED = "magenta"
_short_title = lru_cache(maxsize=64)(one_line)
"""A running proxy prints the same few titles again and again."""


def _outcome_style(call: Call) -> str | None:
    return "yellow" if _ended_abnormally(call) else _STYLES.get(call.outcome)


def _ended_abnormally(call: Call) -> bool:
    """Return whether the response arrived whole, but with a finish reason that is no success."""
    dialect = DIALECTS.get(call.dialect or "")
    if not (dialect and call.finish_reason and call.outcome is Outcome.OK):
        return False
    return stop_for(call.finish_reason, dialect) is Stop.OTHER


def outcome_text(call: Call) -> Text:
    text = Text(call.outcome, _outcome_style(call) or "bold red")
    return text.append("*", INJECTED) if call.faults else text


def housekeeping_methods(store: Store, calls: Sequence[Call]) -> dict[int, str]:
    """Return the MCP method, such as `tools/list`, of those calls that are housekeeping."""
    turns = store.turns(Filter(ids=tuple(call.id for call in calls if call.housekeeping)))
    return {turn.call.id: turn.tool.method for turn in turns if turn.tool}


def subject(call: Call, width: int = 60, method: str = "") -> str:
    """Return the model, the tool or the path. A call that was not seen live is marked: `mock:gpt`."""
    name, source = _short_title(call_title(call, method), width), describe(call.source)
    return f"{call.source}:{name}" if source.offline or source.rebuilt else name


def time_text(call: Call) -> str:
    return UNKNOWN if is_undated(call) else clock(call.started_at)


def source_label(name: SourceName) -> str:
    """Return the word that marks a call from this source. A live call has none."""
    source = describe(name)
    if source.replayed:
        return "replayed"
    if source.rebuilt:
        return "rebuilt"
    if source.imported:
        return "imported"
    return "mock" if source.synthetic else ""


def tool_call_text(call: ToolCall) -> str:
    return f"{call.name}({call.parsed if isinstance(call.parsed, str) else dumps(call.parsed)})"


def token_counts(counted: Call | Tape) -> str:
    if counted.input_tokens is None and counted.output_tokens is None:
        return UNKNOWN
    return f"{tokens(counted.input_tokens)}→{token_sum(counted, counted.output_tokens)}"


def remark(call: Call) -> str:
    if call.faults:
        return "injected " + " + ".join(dict.fromkeys(call.faults))
    if call.error:
        return call.error
    if _ended_abnormally(call):
        return f"abnormal finish: {call.finish_reason}"
    if call.caused_by:
        return f"for call {call.caused_by}"
    return f"retry of {call.retry_of}" if call.retry_of else ""


def call_line(call: Call, method: str = "") -> list[tuple[str, str]]:
    """Return a call's line as words and styles. `Text` is too slow to use for every live call."""
    words = [
        (f"{call.id:>4}", "dim"),
        (time_text(call), "dim"),
        (subject(call, method=method), ""),
        (f"{known_status(call) or '---'} {call.outcome}", _outcome_style(call) or "red"),
    ]
    if call.duration_ms is not None:
        words.append((millis(call.duration_ms), ""))
    if call.input_tokens is not None:
        words.append((f"{token_counts(call)} tokens", ""))
    if call.cost_usd:
        words.append((cost(call), ""))
    if note := remark(call):
        words.append((one_line(note.partition("\n")[0], 100), INJECTED if call.faults else "dim"))
    return words


def show_calls(out: Console, calls: Sequence[Call], methods: Mapping[int, str]) -> None:
    """`methods` is what `housekeeping_methods` returns."""
    whom = "model or tool" if any(map(is_for_a_tool, calls)) else "model"
    columns = {
        TableColumn("id", "right"): [str(call.id) for call in calls],
        TableColumn("time", spare=2): [time_text(call) for call in calls],
        TableColumn("tape", least=14, spare=3): [call.tape for call in calls],
        TableColumn(whom, least=16): [
            subject(call, method=methods.get(call.id, "")) for call in calls
        ],
        TableColumn("http"): [str(known_status(call) or UNKNOWN) for call in calls],
        TableColumn("outcome"): [outcome_text(call) for call in calls],
        TableColumn("first", "right", spare=4): [millis(call.ttft_ms) for call in calls],
        TableColumn("took", "right"): [millis(call.duration_ms) for call in calls],
        TableColumn("tokens", "right"): [token_counts(call) for call in calls],
        TableColumn("cost", "right", spare=1): [
            UNKNOWN if is_for_a_tool(call) else cost(call) for call in calls
        ],
        TableColumn("note", least=16, spare=5): [
            remark(call) or call.finish_reason or "" for call in calls
        ],
    }
    if len({call.tape for call in calls}) == 1:
        out.print(
            Text.assemble(("tape ", "dim"), (one_line(calls[0].tape), "bold")), soft_wrap=True
        )
        columns = {column: cells for column, cells in columns.items() if column.title != "tape"}
    print_table(out, list(columns), zip(*columns.values(), strict=True))
    if any(call.faults for call in calls):
        out.print(Text.assemble(("*", INJECTED), (" a fault was injected", "dim")))
    show_price_advice(out, [total(calls)])


def show_tapes(out: Console, tapes: Sequence[Tape]) -> None:
    with_tools = any(tape.tool_runs for tape in tapes)
    counts = ["calls", "tool runs"] if with_tools else ["calls"]
    columns = [
        TableColumn("tape"),
        TableColumn("started", spare=2),
        *(TableColumn(title, "right") for title in (*counts, "failed", "tokens", "cost")),
        TableColumn("note", least=24, spare=1),
    ]
    print_table(out, columns, (_tape_row(tape, with_tools) for tape in tapes))
    show_price_advice(out, tapes)


def _tape_row(tape: Tape, with_tools: bool) -> list[str | Text]:
    notes = [f"{tape.lost} lost"] if tape.lost else []
    if tape.mock or tape.mock_requests:
        notes.append(mock_tag(tape) or "mock")
    if "replay" in tape.about:
        notes.append(f"replay of {tape.about['replay']}")
    if "command" in tape.about:
        notes.append(str(tape.about["command"]))
    failed = Text(str(tape.failures), "bold red" if tape.failures else "dim")
    runs = [str(tape.tool_runs)] if with_tools else []
    counts = [str(tape.requests), *runs, failed, token_counts(tape), cost(tape)]
    return [tape.name, clock(tape.created_at), *counts, ", ".join(notes)]  # type: ignore[list-item]


def tape_summary(tape: Tape) -> str:
    parts = [plural(tape.requests, "call") + mock_share(tape)]
    if tape.tool_runs:
        parts.append(plural(tape.tool_runs, "tool run"))
    if tape.failures:
        parts.append(f"{tape.failures} failed")
    if tape.lost:
        parts.append(f"{tape.lost} not recorded")
    if tape.input_tokens is not None:
        parts.append(f"{token_counts(tape)} tokens")
    if tape.cost_usd or tape.unpriced:
        parts.append("cost unknown" if cost(tape) == UNKNOWN else cost(tape))
    return f"{', '.join(parts)}, on tape {tape.name}"
