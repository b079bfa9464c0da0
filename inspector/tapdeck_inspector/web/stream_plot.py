"""Plots a response's bytes against time, and marks its first token, silences, faults and end."""

import time
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import ceil
from statistics import median

from msgspec import Struct

from tapdeck.records import Call
from tapdeck.text import plural
from tapdeck.wire.http import Response
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import start_time
from tapdeck_inspector.events import TimedEvents
from tapdeck_inspector.terminal import millis
from tapdeck_inspector.web.axes import Axis, amount, axis, polyline, time_axis

_MOST_DOTS = 400
_MAX_SILENCES, _MOST_FAULTS = 3, 6
_STALL_MS, _UNUSUAL_MS = 1000, 250
_SLACK_MS = 5
_KINDS = ("tool_call", "tool_args", "text", "reasoning", "finish")


class Dot(Struct, frozen=True):
    x: float
    y: float
    kind: str
    title: str


class PlotMarker(Struct, frozen=True):
    x: float
    kind: str
    label: str


class Silence(Struct, frozen=True):
    x: float
    width: float
    label: str


class StreamPlot(Struct, frozen=True):
    time: Axis
    size: Axis
    line: str
    original: str
    """The line for the source's own response, if a fault changed it."""
    dots: list[Dot]
    flags: list[PlotMarker]
    stalls: list[Silence]


def stream_plot(
    call: Call, response: Response | None, original: Response | None, events: TimedEvents | None
) -> StreamPlot:
    sent, meant = _progress(response), _progress(original)
    ended = call.duration_ms
    if ended is None:
        ended = (time.time() - start_time(call)) * 1000 if call.outcome is Outcome.IN_FLIGHT else 0
    ended = max(ended, sent[-1][0] if sent else 0)
    moments = [ended, *(at for at, _ in meant[-1:]), *(fault.at_ms for fault in call.injections)]
    across = time_axis(max(moments))
    up = axis(max((size for _, size in sent[-1:] + meant[-1:]), default=0), amount)
    shown = _thinned(sent)
    dotted = [e for number, _ in shown[1:] for e in events.of_chunk(number)] if events else []
    kinds = {e.chunk: kind for e in dotted for kind in _KINDS[::-1] if kind in e.carries}
    dots = [
        Dot(
            across.at(at),
            up.at(size),
            kinds.get(number, "other"),
            f"chunk {number} at {millis(at)}, {size:,} bytes so far",
        )
        for number, (at, size) in shown
        if number
    ]
    silences = _silences([at for at, _ in sent], ended) if call.stream else []
    markers = sorted([*_markers(call, response, ended), *_stall_markers(call, silences)])
    return StreamPlot(
        across,
        up,
        _steps(shown, ended, across, up),
        _steps(_thinned(meant), 0, across, up) if original and meant != sent else "",
        dots,
        [PlotMarker(across.at(at), *rest) for at, *rest in markers],
        [
            Silence(across.at(start), across.at(end - start), f"silent for {millis(end - start)}")
            for start, end in silences
        ],
    )


def _progress(response: Response | None) -> list[tuple[float, int]]:
    """Return the time of the headers and of each chunk, with the bytes received by then."""
    if response is None:
        return []
    times = [response.headers_us, *(at for at, _ in response.timing)]
    sizes = accumulate((size for _, size in response.timing), initial=0)
    return [(at / 1000, size) for at, size in zip(times, sizes, strict=True)]


def _thinned(points: list[tuple[float, int]]) -> list[tuple[int, tuple[float, int]]]:
    """Return a numbered sample of the points, which keeps both ends of every visible pause."""
    if len(points) <= _MOST_DOTS:
        return list(enumerate(points))
    every, pause = ceil(len(points) / _MOST_DOTS), (points[-1][0] - points[0][0]) / 100
    kept = {*range(0, len(points), every), len(points) - 1}
    for number, (before, after) in enumerate(pairwise(points)):
        if after[0] - before[0] > pause:
            kept |= {number, number + 1}
    return [(number, points[number]) for number in sorted(kept)]


def _steps(
    points: list[tuple[int, tuple[float, int]]], until: float, across: Axis, up: Axis
) -> str:
    corners, size = [], 0
    for _, (at, grown) in points:
        corners += [(at, size), (at, grown)]
        size = grown
    if corners and until:
        corners.append((until, size))
    return polyline((across.at(at), up.at(size)) for at, size in corners)


def _silences(times: list[float], ended: float) -> list[tuple[float, float]]:
    """Return the longest gaps that last a second, or are far longer than the usual gap."""
    gaps = list(pairwise([*times, ended]))
    usual = median(end - start for start, end in gaps) if gaps else 0
    least = min(_STALL_MS, max(_UNUSUAL_MS, usual * 10))
    long = [gap for n, gap in enumerate(gaps) if gap[1] - gap[0] >= (least if n else _STALL_MS)]
    return sorted(long, key=lambda gap: gap[0] - gap[1])[:_MAX_SILENCES]


def _stall_markers(
    call: Call, silences: Sequence[tuple[float, float]]
) -> Iterator[tuple[float, str, str]]:
    """Mark where each silence in mid-answer began. One that a fault made has the fault's marker."""
    for start, end in silences:
        injected = any(start - _SLACK_MS <= fault.at_ms < end for fault in call.injections)
        if call.ttft_ms is not None and end > call.ttft_ms + _SLACK_MS and not injected:
            yield start, "warn", f"stall at {millis(start)}"


def _markers(
    call: Call, response: Response | None, ended: float
) -> Iterator[tuple[float, str, str]]:
    if response is not None:
        at = response.headers_us / 1000
        yield at, "plain", f"headers {millis(at)}"
    if call.stream and call.ttft_ms is not None:
        yield call.ttft_ms, "token", f"first token {millis(call.ttft_ms)}"
    for fault in call.injections[:_MOST_FAULTS]:
        where = "" if fault.event is None else f", after {plural(fault.event, 'event')}"
        yield fault.at_ms, "fault", f"{fault.kind} at {millis(fault.at_ms)}{where}"
    if call.outcome is Outcome.IN_FLIGHT:
        yield ended, "live", "in flight"
    else:
        kind, word = ("bad", call.outcome) if call.outcome.failed else ("plain", "done")
        yield ended, kind, f"{word} {millis(ended)}"
