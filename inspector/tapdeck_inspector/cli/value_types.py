"""The types of parameter whose values a shell can complete: tapes, fault rules and files.

Each passes on what was typed, unchanged. `completion.py` takes their suggestions to the shell.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import click
from click.shell_completion import CompletionItem
from click.types import StringParamType

from tapdeck.errors import TapdeckError
from tapdeck.options import OPTIONS, Options, resolve
from tapdeck.store.tapes import latest_names

_MOST_TAPES = 1000


class _Completed(StringParamType):
    """Text for which `suggest` yields values with their descriptions, given what is typed so far."""

    def __init__(
        self,
        suggest: Callable[[click.Context, str], Iterator[tuple[str, str]]] | None = None,
        *,
        files: bool = False,
    ) -> None:
        self._suggest, self._files = suggest, files

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        items = [
            CompletionItem(value, help=description)
            for value, description in (self._suggest(ctx, incomplete) if self._suggest else ())
            if value.startswith(incomplete)
        ]
        return [*items, CompletionItem(incomplete, "file")] if self._files else items


def _tapes(ctx: click.Context, typed: str, *, last: bool = True) -> Iterator[tuple[str, str]]:
    """Yield the tapes in the store that the command would use, newest first."""
    if last:
        yield "last", "the latest tape"
    with suppress(TapdeckError):  # the command itself reports a bad store or config file
        flags = ((OPTIONS[name], ctx.params.get(name)) for name in ("db", "config"))
        given = [option.assign(value, f"--{option.key}") for option, value in flags if value]
        store = Options(**resolve(given, [OPTIONS["db"]]).values).store
        for name in latest_names(store, typed, _MOST_TAPES):
            yield name, ""


def _fault_kinds(ctx: click.Context, typed: str) -> Iterator[tuple[str, str]]:
    from tapdeck.faults import reference

    return ((kind.kind, kind.summary) for kind in reference.kinds())


def _presets(ctx: click.Context, typed: str) -> Iterator[tuple[str, str]]:
    from tapdeck.faults.files import PRESETS

    return ((name, "a preset") for name in PRESETS)


TAPE = _Completed(_tapes, files=True)
"""A tape to read: its name, `last` or a tape file."""
STORED_TAPE = _Completed(_tapes)
"""A tape to read that cannot be a file."""
TAPE_TO_RECORD = _Completed(partial(_tapes, last=False))
FAULT_RULE = _Completed(_fault_kinds)
FAULT_FILE = _Completed(_presets, files=True)
UPSTREAM = _Completed(lambda ctx, typed: iter([("mock", "the built-in mock model")]))
PATH = _Completed(files=True)
"""A file that the command checks by itself, or a word of a command to run."""
