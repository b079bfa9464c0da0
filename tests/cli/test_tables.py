"""Tables in the terminal, and the table of a response's events."""

import io

import pytest
from rich.console import Console
from rich.text import Text

from tapdeck.records import Injection
from tapdeck.store import Store
from tapdeck_inspector.events import timed_events
from tapdeck_inspector.terminal import TableColumn, one_line, print_table
from tapdeck_inspector.views.events import show_events
from tests.support.recordings import recorded
from tests.support.runs import events

COLUMNS = [TableColumn("n", "right"), TableColumn("word"), TableColumn("text", least=5)]
ROWS = [
    ("1", "plain", "two  words\n"),
    ("22", "\x1b[2J", "[bold]a\u202eb"),
    ("", "東京", "東京の天気は晴れです" * 3),
    ("4444", "", "x" * 3000),
]


def printed(show, width=40):
    out = Console(file=io.StringIO(), width=width, force_terminal=True, color_system="standard")
    show(out)
    return out.file.getvalue().splitlines()


@pytest.mark.parametrize("width", [20, 21, 40, 2000])
def test_strings_are_laid_out_like_styled_cells_and_are_escaped(width):
    texts = [[Text(one_line(cell, 1000)) for cell in row] for row in ROWS]
    lines = printed(lambda out: print_table(out, COLUMNS, ROWS), width)
    assert lines == printed(lambda out: print_table(out, COLUMNS, texts), width)
    assert r"\x1b[2J" in lines[2] and all(line.isprintable() for line in lines[1:])


def event_lines(words, faults=()):
    chunks = [events(f"w{n}") for n in range(words)]
    with Store.in_memory() as store:
        store.add("t", [recorded(chunks=chunks, injections=faults)])
        call, response = store.call(1), store.response(1)
    return printed(lambda out: show_events(out, call, timed_events(response, call.dialect)), 200)


def test_faults_stand_after_the_events_that_they_followed():
    after = {"late": 9, "second": 1, "third": 1, "first": None}
    faults = tuple(Injection(rule, "stall", at_ms=0, event=event) for rule, event in after.items())
    order = ["first", "w0", "second", "third", "w1", "late"]
    assert all(word in line for word, line in zip(order, event_lines(2, faults)[1:-1], strict=True))


def test_a_long_stream_is_not_printed_row_by_row(monkeypatch):
    prints, really_print = [], Console.print
    monkeypatch.setattr(Console, "print", lambda *a, **k: prints.append(really_print(*a, **k)))
    assert len(event_lines(300)) == 302 and len(prints) == 3
