"""Shows how a fault changed a request on its way to the model."""

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from tapdeck.records import Turn
from tapdeck_inspector.analysis.diff import Change, diff_calls
from tapdeck_inspector.views.calls import INJECTED
from tapdeck_inspector.views.diff import show_changes


def forwarded_changes(turn: Turn) -> list[Change]:
    """Return how the prompt that the model was sent differs from the client's."""
    if turn.forwarded is None:
        return []
    return diff_calls(turn, replace(turn, prompt=turn.forwarded)).changes


def show_forwarded(out: Console, turn: Turn, *, full: bool) -> None:
    out.print()
    out.print(Text("A fault changed this request before the model saw it.", f"bold {INJECTED}"))
    out.print(Text("--raw forwarded prints the body that was sent.", "dim"))
    show_changes(out, forwarded_changes(turn), full=full)
