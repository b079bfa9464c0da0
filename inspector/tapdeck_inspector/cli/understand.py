"""The commands that show what an agent did."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import click
from msgspec.structs import replace
from rich.text import Text

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.files import replacing
from tapdeck.prices import Prices
from tapdeck.records import Call, Turn
from tapdeck.store import Filter, Store
from tapdeck.store.opening import open_tape
from tapdeck_inspector.analysis.conversations import as_tree, conversations, summarise
from tapdeck_inspector.analysis.diagram import diagram
from tapdeck_inspector.analysis.diff import diff_calls
from tapdeck_inspector.analysis.divergence import diff_tapes
from tapdeck_inspector.analysis.stats import stats, tool_stats
from tapdeck_inspector.analysis.timeline import Timeline, timeline
from tapdeck_inspector.cli.common import (
    CALL_ID,
    TAPE_AS_OPTION,
    db_and_prices_options,
    db_option,
    emit_json,
    filter_options,
    json_option,
    limit_option,
    open_calls,
)
from tapdeck_inspector.cli.value_types import PATH, TAPE
from tapdeck_inspector.terminal import console
from tapdeck_inspector.views.conversations import show_conversations
from tapdeck_inspector.views.diagram_mermaid import mermaid
from tapdeck_inspector.views.diagram_svg import svg
from tapdeck_inspector.views.diagram_text import text_lines
from tapdeck_inspector.views.diff import show_call_diff, show_tape_diff
from tapdeck_inspector.views.stats import show_stats
from tapdeck_inspector.views.timeline import show_timeline

_FORMAT_OF_SUFFIX = {".svg": "svg", ".txt": "text"}
_FILE_WIDTH = 100
_LOOK_BACK = 200  # calls
_PAGE = 1000

_tape_argument = click.argument("tape", type=TAPE, required=False)
_conversation_option = click.option(
    "--conversation",
    type=CALL_ID,
    metavar="ID",
    help="Show only the conversation that contains the call with this id, and any agents that it "
    "used as tools.",
)
_full_option = click.option(
    "--full", is_flag=True, help="Show everything, without shortening long text."
)


def _timeline(db: Path, tape: str | None, call: int | None) -> Timeline:
    if tape is None and call is not None:
        with Store.open(db) as store:
            tape = store.call(call).tape
    with open_tape(db, tape or "last") as (store, found):
        turns, marks = store.turns(Filter(tape=found.name)), store.marks(found.name)
    if call is None:
        return timeline(turns, marks)
    calls: dict[int | None, Call] = {turn.call.id: turn.call for turn in turns}
    named = calls.get(call)
    conversation = calls.get(named.caused_by, named).conversation if named else None
    if conversation is None:
        raise TapdeckError(
            f"no conversation on tape {found.name} has call {call}. `tapdeck conversations` lists them."
        )
    return timeline(turns, marks, conversation=conversation)


@click.command("conversations", context_settings=TAPE_AS_OPTION)
@filter_options
@limit_option(30, "conversations")
@json_option
@db_option
def conversations_command(filter: Filter, limit: int, as_json: bool, db: Path) -> None:
    """List conversations, with their agents, tokens and cost.

    A conversation is a chain of calls in which each request continues the history of the one
    before. With filters, a whole conversation is listed if any of its calls matches.

    \b
      tapdeck conversations --tape last
      tapdeck conversations --outcome failed
    """
    with open_calls(db, filter) as (store, filter):
        picked = _latest_conversations(store, filter, limit + 1 if limit else 0)
        wanted = set(picked[: limit or None])
        callers = _possible_callers(store, store.calls(Filter(ids=tuple(wanted))))
        turns = _whole(store, callers.union(wanted))
    rows = [summarise(each) for each in as_tree(conversations(turns)) if each.id in wanted]
    if as_json:
        emit_json(rows)
    elif rows:
        show_conversations(console(), rows)
        if len(picked) > len(wanted):
            click.echo(f"These are the latest {limit}; --limit 0 lists all.", err=True)
    else:
        click.echo("No conversations. Record one: tapdeck run -- YOUR_COMMAND")


def _latest_conversations(store: Store, filter: Filter, limit: int) -> list[int]:
    """Return the conversations of the calls that a filter picks, most recently active first."""
    found: dict[int, None] = {}
    while (not limit or len(found) < limit) and (calls := store.calls(filter, _PAGE)):
        found |= dict.fromkeys(id for id in reversed(_conversations_of(store, calls)) if id)
        filter = replace(filter, before=calls[0].id)
    return list(found)[: limit or None]


def _conversations_of(store: Store, calls: Sequence[Call]) -> list[int | None]:
    """Return each call's conversation. For a run of a tool, it is the one that asked for it."""
    causes = store.calls(Filter(ids=tuple(call.caused_by for call in calls if call.caused_by)))
    asked_in: dict[int | None, int | None] = {call.id: call.conversation for call in causes}
    return [call.conversation or asked_in.get(call.caused_by) for call in calls]


def _whole(store: Store, ids: Iterable[int | None], more: Iterable[int] = ()) -> list[Turn]:
    """Return every turn of these conversations with the runs of their tools, and `more` calls."""
    calls = (call for id in set(ids) if id for call in store.calls(Filter(conversation=id)))
    return store.turns(Filter(ids=(*(call.id for call in calls), *more)))


def _possible_callers(store: Store, firsts: Sequence[Call]) -> set[int | None]:
    """Return the conversations that asked for a tool shortly before one of these calls began."""
    found: set[int | None] = set()
    looked: dict[str, int] = {}
    for first in firsts:
        after = max(looked.get(first.tape, 0), first.id - _LOOK_BACK)
        asking = Filter(tape=first.tape, tool="*", after=after, before=first.id)
        found |= {call.conversation for call in store.calls(asking)}
        looked[first.tape] = first.id - 1
    return found


@click.command("timeline")
@_tape_argument
@_conversation_option
@_full_option
@json_option
@db_option
def timeline_command(
    tape: str | None, conversation: int | None, full: bool, as_json: bool, db: Path
) -> None:
    """Show what an agent did, step by step.

    The steps are the user's messages, model calls, tool calls and handoffs, with running totals of
    tokens and cost. TAPE is a tape's name, a tape file or `last`. The default is `last`, the latest
    tape.

    \b
      tapdeck timeline
      tapdeck timeline refund --full
    """
    line = _timeline(db, tape, conversation)
    if as_json:
        emit_json(line)
    elif line.steps:
        show_timeline(console(), line, full=full)
    else:
        click.echo("The tape has no calls.")


@click.command("diagram")
@_tape_argument
@click.option(
    "--format",
    type=click.Choice(["text", "mermaid", "svg"], case_sensitive=False),
    help="Draw the diagram in this format.  [default: text in a terminal or a .txt file, svg in a "
    ".svg file, otherwise mermaid]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the diagram to this file.  [default: standard output]",
)
@_conversation_option
@click.option(
    "--full",
    is_flag=True,
    help="Draw every round of a loop, where repeated rounds would be drawn once.",
)
@json_option
@db_option
def diagram_command(
    tape: str | None,
    format: str | None,
    output: Path | None,
    conversation: int | None,
    full: bool,
    as_json: bool,
    db: Path,
) -> None:
    """Draw a run as a sequence diagram.

    TAPE is a tape's name, a tape file or `last`. The default is `last`, the latest tape.

    \b
      tapdeck diagram
      tapdeck diagram refund -o refund.svg
    """
    if as_json and (format or output):
        raise SettingError("--json cannot be combined with --format or --output")
    picture = diagram(_timeline(db, tape, conversation).steps, fold=not full)
    if as_json:
        emit_json(picture)
        return
    if output:
        format = format or _FORMAT_OF_SUFFIX.get(output.suffix.lower())
    elif format == "text" or (format is None and sys.stdout.isatty()):
        out = console()
        width = out.width if out.is_terminal else min(out.width, _FILE_WIDTH)
        lines = (Text(*line) for line in text_lines(picture, width))
        out.print(Text("\n").join(lines) or "The tape has no calls.", soft_wrap=True)
        return
    if format == "text":
        source = "".join(f"{line}\n" for line, _ in text_lines(picture, _FILE_WIDTH))
    else:
        source = svg(picture) if format == "svg" else mermaid(picture)
    if output:
        with replacing(output) as file:
            file.write(source.encode())
    else:
        click.echo(source.encode(), nl=False)


@click.command("diff")
@click.argument("a", type=TAPE)
@click.argument("b", type=TAPE)
@click.option(
    "--tape",
    type=PATH,
    metavar="FILE",
    help="Read the two calls from this tape file in place of the store.",
)
@click.option("--check", is_flag=True, help="Exit with 1 if A and B differ.")
@_full_option
@json_option
@db_option
def diff_command(
    a: str, b: str, tape: str | None, check: bool, full: bool, as_json: bool, db: Path
) -> None:
    """Compare two runs, or two calls.

    Given two tapes, it shows where the runs begin to differ. Each is a tape's name, a tape file or
    `last`. Given two call ids, it shows what changed between the requests, and whether that broke
    the prompt cache.

    \b
      tapdeck diff refund last
      tapdeck diff 1 2
    """
    if a.isdecimal() and b.isdecimal():
        with open_calls(db, Filter(tape=tape)) as (store, _):
            first, second = (store.turn(CALL_ID(id) or 0) for id in (a, b))
            old, new = (store.recording(turn.call.id).request for turn in (first, second))
            calls = diff_calls(first, second, (old, new))
        if as_json:
            emit_json(calls)
        else:
            show_call_diff(console(), calls, full=full)
        sys.exit(int(check and bool(calls.changes)))
    with Store.open(db) as store:
        if any(name.isdecimal() and store.find_tape(name) is None for name in (a, b)):
            raise SettingError("give two call ids or two tapes, and not one of each")
    if tape:
        raise SettingError(
            "--tape is only for comparing two calls in a tape file. To compare two tapes, "
            "leave it out: tapdeck diff A B"
        )
    with open_tape(db, a) as one, open_tape(db, b) as other:
        runs = diff_tapes(one, other)
    names = (a, b) if one[1].name == other[1].name else (one[1].name, other[1].name)
    if as_json:
        emit_json(runs)
    else:
        show_tape_diff(console(), runs, names, full=full)
    sys.exit(int(check and runs.reason is not None))


@click.command("stats", context_settings=TAPE_AS_OPTION)
@click.option(
    "--by",
    type=click.Choice(["model", "tape", "tool"], case_sensitive=False),
    default="model",
    show_default=True,
    help="Group the calls by model, by tape or by tool.",
)
@filter_options
@click.option(
    "--full", is_flag=True, help="Show the details of every group, and not only of the first six."
)
@json_option
@db_and_prices_options
def stats_command(
    by: Literal["model", "tape", "tool"],
    filter: Filter,
    full: bool,
    as_json: bool,
    prices: Prices,
    db: Path,
) -> None:
    """Show tokens, cost and latency by model, tape or tool.

    Without filters, it covers every tape in the store.

    \b
      tapdeck stats --since 7d
      tapdeck stats --tape last --by tool
    """
    with open_calls(db, filter) as (store, filter):
        if by == "tool":
            pattern = filter.tool or "*"
            picked = store.calls(replace(filter, tool=pattern))
            ids = {call.id for call in picked}
            turns = _whole(store, _conversations_of(store, picked), ids)
            groups = tool_stats(turns, ids, pattern, prices)
        else:
            groups = stats(store.calls(filter), by)
    if as_json:
        emit_json(groups)
    elif groups:
        show_stats(console(), groups, by, full=full)
    elif by == "model" and filter.kind == "tool":
        click.echo("Tool runs have no model to be grouped by. Add --by tool.")
    else:
        click.echo("No tool calls match." if by == "tool" else "No calls match.")
