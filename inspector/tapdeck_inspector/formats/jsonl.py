"""Writes a line for each call, with the JSON that `tapdeck show --json` prints."""

from collections.abc import Iterator

from tapdeck.store import Filter
from tapdeck_inspector.formats.base import Selection
from tapdeck_inspector.summaries import json_text, whole_call


def write(selection: Selection) -> Iterator[bytes]:
    for turn, recording in zip(selection.turns(), selection.recordings(), strict=True):
        runs = selection.store.calls(Filter(caused_by=(turn.call.id,), kind="tool"))
        yield json_text(whole_call(turn, runs) | {"url": recording.request.url}, indent=-1) + b"\n"
