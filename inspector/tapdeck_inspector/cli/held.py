"""`tapdeck held`: lists the calls that wait at a breakpoint, and lets one go."""

import json
import shlex
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.files import read_text
from tapdeck.text import escape_controls, excerpt
from tapdeck_inspector.cli.common import emit_json
from tapdeck_inspector.cli.control_client import ControlClient, control_options

if TYPE_CHECKING:
    from tapdeck.faults.holding import HeldCall
    from tapdeck.faults.releasing import Released

Order = dict[str, Any]
"""The body of a release."""

_NONE_WAITING = "No calls are waiting. To stop the next one: tapdeck fault add hold:times=1"


@click.command()
@click.argument("held_id", metavar="[ID]", type=click.IntRange(1, 10**17), required=False)
@click.option("--go", is_flag=True, help="Release the call unchanged.")
@click.option(
    "--edit",
    is_flag=True,
    help="Edit the call's messages in $EDITOR, and release it. If the call is held at its "
    "response, edit the answer.",
)
@click.option(
    "--edit-json",
    is_flag=True,
    help="Edit the request's JSON body in $EDITOR, and release the call.",
)
@click.option(
    "--answer", is_flag=True, help="Write the answer yourself in $EDITOR, in place of the model's."
)
@click.option(
    "--text", metavar="TEXT", help="Answer the call with this text, in place of the model's answer."
)
@click.option(
    "--tool", metavar="NAME", help="Answer the call by asking the agent to run this tool."
)
@click.option(
    "--arguments", metavar="JSON", help='The arguments for --tool, such as \'{"order": "B-2"}\'.'
)
@click.option(
    "--draft",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Continue an edit that could not be used. Give the file that its error message named.",
)
@control_options
def held(
    api: ControlClient,
    held_id: int | None,
    draft: Path | None,
    as_json: bool,
    **actions: str | bool | None,
) -> None:
    """List, edit or release the calls that wait at a breakpoint.

    The fault `hold` is a breakpoint: `tapdeck fault add hold:times=1` makes the next call wait in
    the running proxy until you release it.

    \b
      tapdeck held           # list the waiting calls
      tapdeck held 1         # show one of them
      tapdeck held 1 --edit  # edit its messages, and release it

    You can leave ID out when only one call is waiting. If an edit cannot be used, the call keeps
    waiting and your file is kept.
    """
    from tapdeck.faults.holding import HeldCall

    keys = {key: actions[key] for key in ("text", "tool", "arguments") if actions[key] is not None}
    flags = [name for name in ("go", "edit", "edit_json", "answer") if actions[name]]
    if keys and "answer" not in flags:
        flags.append("answer")
    if len(flags) > 1:
        raise SettingError("Choose one of --go, --edit, --edit-json and an answer.")
    if draft and (keys or flags in ([], ["go"])):
        raise SettingError("--draft needs one of --edit, --edit-json and --answer.")
    calls = api.call("GET", list[HeldCall], "held")
    if not flags:
        if as_json:
            emit_json(calls if held_id is None else _choose(calls, held_id))
        elif held_id is None:
            _print_list(calls)
        else:
            _print_call(api, _choose(calls, held_id))
        return
    call = _choose(calls, held_id)
    if keys or flags == ["go"]:
        released = _release(api, call, {"answer": keys} if keys else {})
    else:
        released = _edit(api, call, flags[0], draft)
    if as_json:
        emit_json(released)
    else:
        click.echo(
            f"Released call {call.id} {'with your changes' if released.changed else 'unchanged'}."
        )


def _choose(calls: "list[HeldCall]", held_id: int | None) -> "HeldCall":
    found = [call for call in calls if held_id in (None, call.id)]
    if len(found) > 1:
        raise SettingError(
            f"{len(found)} calls are waiting. Give the id of one; see `tapdeck held`."
        )
    if not found:
        gone = f"No call with the id {held_id} is waiting. Its client may have left."
        raise TapdeckError(_NONE_WAITING if held_id is None else gone)
    return found[0]


def _release(api: ControlClient, call: "HeldCall", order: Order) -> "Released":
    from tapdeck.faults.releasing import Released

    return api.call("POST", Released, f"held/{call.id}", order)


def _edit(api: ControlClient, call: "HeldCall", action: str, draft: Path | None) -> "Released":
    """Let the user edit a file, and release the call by it. Remove a new file only on success."""
    text, read = _form(call, action)
    path = draft or _new_draft(call, text, ".json" if action == "edit_json" else ".txt")
    try:
        click.edit(filename=str(path))
        released = _release(api, call, read(read_text(path)))
    except (TapdeckError, click.ClickException) as error:
        again = f"tapdeck held {call.id} --url {api.url} --{action.replace('_', '-')}"
        raise TapdeckError(
            f"{error}\nNothing was released, and your edit is kept. To carry on with it:\n"
            f"  {again} --draft {shlex.quote(str(path))}"
        ) from None
    if draft is None:
        path.unlink()
    return released


def _form(call: "HeldCall", action: str) -> tuple[str, Callable[[str], Order]]:
    """Return the text to edit, and the function that reads it back."""
    from tapdeck.faults import readable

    if action == "answer" or (action == "edit" and call.at == "response"):
        return readable.answer_text(call), partial(readable.read_answer_text, call)
    if action == "edit":
        return readable.request_text(call), partial(readable.read_request_text, call)
    if call.at == "response":
        raise SettingError("The request has been sent already. Edit its answer with --edit.")
    if call.request is None:
        raise SettingError("This request's body is not JSON, so it cannot be edited.")
    return json.dumps(call.request, ensure_ascii=False, indent=2) + "\n", _read_json


def _read_json(text: str) -> Order:
    try:
        return {"request": msgspec.json.decode(text, type=dict)}
    except (ValueError, RecursionError) as error:
        raise SettingError(f"The file is not a JSON object: {error}") from None


def _new_draft(call: "HeldCall", text: str, suffix: str) -> Path:
    prefix = f"tapdeck-held-{call.id}-"
    with tempfile.NamedTemporaryFile(prefix=prefix, suffix=suffix, delete=False) as file:
        file.write(text.encode())
    return Path(file.name)


def _print_list(calls: "list[HeldCall]") -> None:
    from tapdeck_inspector.terminal import TableColumn, console, print_table

    if not calls:
        click.echo(_NONE_WAITING)
        return
    columns = [
        TableColumn("id", "right"),
        TableColumn("at"),
        TableColumn("waited", "right"),
        TableColumn("model", least=10),
        TableColumn("latest", least=20),
    ]
    rows = (
        (str(one.id), one.at, f"{one.waited_ms / 1000:.0f}s", one.model or "", _latest(one))
        for one in calls
    )
    print_table(console(), columns, rows)


def _latest(call: "HeldCall") -> str:
    """Return the end of the answer or of the request, in one line."""
    from tapdeck.faults.readable import answer_sections, request_sections

    sections = answer_sections(call.answer) if call.answer else request_sections(call)
    if not sections:
        return excerpt(f"{call.method} {call.path}", 100)
    heading, content = sections[-1]
    return excerpt(f"{heading.lstrip('0123456789 ')}: {content}", 100)


def _print_call(api: ControlClient, call: "HeldCall") -> None:
    from tapdeck.faults.readable import answer_sections, request_sections, write_sections

    sections = request_sections(call) + (answer_sections(call.answer) if call.answer else [])
    title = f"{call.method} {call.path} on tape {call.tape}, held at its {call.at} by {call.rule}"
    click.echo(escape_controls(title) + "\n")
    click.echo(write_sections(sections))
    click.echo("To release it, run this with --go, --edit or --answer:")
    click.echo(f"  tapdeck held {call.id} --url {api.url}")
