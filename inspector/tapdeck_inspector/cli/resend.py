"""`tapdeck resend`."""

import os
import re
import sys
from collections import Counter
from contextlib import ExitStack, aclosing
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.records import Turn
from tapdeck.sources import MOCK
from tapdeck.store import Filter, Store
from tapdeck.store.opening import open_tape
from tapdeck.store.tapes import Label, check_name, fresh_name
from tapdeck.text import escape_controls, plural
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck_inspector.cli.common import db_option, emit_json, json_option
from tapdeck_inspector.cli.value_types import TAPE, TAPE_TO_RECORD, UPSTREAM
from tapdeck_inspector.outgoing import IMPORTED
from tapdeck_inspector.summaries import asks_a_model, full_call
from tapdeck_inspector.terminal import console
from tapdeck_inspector.views import resend as view

if TYPE_CHECKING:
    from tapdeck_inspector.resend.plan import Plan, Planner


@click.command()
@click.argument("source", type=TAPE, metavar="ID|TAPE")
@click.option(
    "--model", metavar="NAME", help="Send the request to this model.  [default: the recorded model]"
)
@click.option(
    "--upstream",
    type=UPSTREAM,
    metavar="URL",
    help="Send the request to this base URL, or to `mock`, the built-in model.  [default: the "
    "recorded URL]",
)
@click.option(
    "--set",
    "settings",
    metavar="PATH=VALUE",
    multiple=True,
    help="Set a field of the request's body, such as temperature=0. With no value, as in "
    "temperature=, remove the field. Repeatable.",
)
@click.option(
    "--key-env",
    metavar="NAME",
    help="Read the API key from this environment variable.  [default: the provider's own, such as "
    "OPENAI_API_KEY]",
)
@click.option(
    "--tape",
    type=TAPE_TO_RECORD,
    metavar="NAME",
    help="Record the new calls on the tape with this name.  [default: a new tape with a generated "
    "name]",
)
@json_option
@db_option
def resend(
    source: str,
    model: str | None,
    upstream: str | None,
    settings: tuple[str, ...],
    key_env: str | None,
    tape: str | None,
    as_json: bool,
    db: Path,
) -> None:
    """Send a recorded request again, and compare the answers.

    Give a call's id to send that call, or a tape to send each of its model calls in turn. These are
    real calls, made with the API key in your environment. The exit status is 1 if a new call fails.

    \b
      tapdeck resend 1 --model gpt-5 --set temperature=1
      tapdeck resend refund --upstream mock
    """
    import asyncio

    from tapdeck.options.upstream import Upstream
    from tapdeck_inspector.resend.changes import Changes, FieldChange
    from tapdeck_inspector.resend.plan import Planner

    if model is not None and not model.strip():
        raise SettingError("--model is empty: name one, or leave the option out")
    base = None if upstream is None else Upstream.parse(upstream)
    changes = Changes(model and model.strip(), tuple(map(FieldChange.parse, settings)), base)
    name = check_name(fresh_name() if tape is None else tape)
    plans, recorded = _plans(db, source.strip(), Planner(changes, os.environ, key_env))
    if key_env and len({plan.origin for plan in plans}) > 1:
        raise SettingError("--key-env would send one key to several hosts: resend each call alone")
    _announce(plans)
    label = Label(name, {"resend": source})
    pairs = asyncio.run(_send(plans, recorded, db, label, quiet=as_json))
    if as_json:
        emit_json([_as_json(old, new) for old, new in pairs])
    else:
        compared = f"{view.comparison(pairs)}. " if len(pairs) > 1 else ""
        click.echo(escape_controls(f"{compared}Recorded on tape {name}."))
    if any(new.call.outcome.failed for _, new in pairs):
        sys.exit(1)


def _plans(db: Path, source: str, planner: "Planner") -> tuple[list["Plan"], list[Turn]]:
    """Return a plan for each call to send, and its recorded turn.

    Every call is planned before any is sent, so that a mistake costs nothing.
    """
    with ExitStack() as stack:
        if re.fullmatch(r"\d{1,18}", source):
            store = stack.enter_context(Store.open(db))
            turns = [store.turn(int(source))]
            tape = store.tape(turns[0].call.tape)
        else:
            store, tape = stack.enter_context(open_tape(db, source))
            turns = _worth_sending(store.turns(Filter(tape=tape.name)))
        if not turns:
            raise TapdeckError(f"there are no calls to a model on the tape {tape.name!r}")
        planner = replace(planner, from_file=store.path is None or IMPORTED in tape.about)
        recordings = store.recordings(Filter(ids=tuple(turn.call.id for turn in turns)))
        pairs = zip(turns, recordings, strict=True)
        return [planner.plan(turn.call, recording) for turn, recording in pairs], turns


def _worth_sending(turns: list[Turn]) -> list[Turn]:
    """Return the model calls, except warm-ups and failed attempts that the agent retried."""
    turns = [turn for turn in turns if asks_a_model(turn.call) and not turn.prompt.warm_up]
    retried = {turn.call.retry_of for turn in turns}
    return [turn for turn in turns if not (turn.call.id in retried and turn.call.outcome.failed)]


def _announce(plans: list["Plan"]) -> None:
    """Print where the calls are about to go, and with which key."""
    groups: Counter[str] = Counter()
    for plan in plans:
        key = f" with the key in {plan.variable}" if plan.variable else ""
        key += f" with no key, as {plan.wanted} is not set" if plan.wanted else ""
        where = ("the mock model" if plan.origin == MOCK else plan.origin) + key
        groups[where] += 1
    for where, count in groups.items():
        click.echo(escape_controls(f"Sending {plural(count, 'call')} to {where}."), err=True)
    if any(PLACEHOLDER.encode() in plan.request.body for plan in plans):
        click.echo(f"Text that was redacted in the recording is sent as {PLACEHOLDER}.", err=True)


async def _send(
    plans: list["Plan"], recorded: list[Turn], db: Path, label: Label, *, quiet: bool
) -> list[tuple[Turn, Turn]]:
    from tapdeck_inspector.resend.sending import send

    pairs: list[tuple[Turn, Turn]] = []
    async with aclosing(send((plan.request for plan in plans), db, label)) as calls:
        async for call in calls:
            with Store.open(db) as store:
                pairs.append((recorded[len(pairs)], store.turn(call.id)))
            if not quiet:
                view.show_pair(console(), *pairs[-1])
            rest_would_fail = call.status == 401 or call.outcome is Outcome.UNREACHABLE
            if rest_would_fail and (left := len(plans) - len(pairs)):
                click.echo(f"Stopped, with {plural(left, 'call')} not sent.", err=True)
                break
    return pairs


def _as_json(old: Turn, new: Turn) -> dict[str, object]:
    return {
        "old": full_call(old),
        "new": full_call(new),
        "same_text": view.same_text(old, new),
        "same_tool_calls": view.same_tool_calls(old, new),
    }
