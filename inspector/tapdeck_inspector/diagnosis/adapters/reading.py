"""Tells a log's format from its shape, and makes a run of it.

The files that `import` also reads are read by the `traces` package. The other formats list steps
and have no model calls, so only a diagnosis can use them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tapdeck.errors import SettingError, TapdeckError
from tapdeck_inspector.diagnosis.adapters import crewai, langchain, redis_demo, traced
from tapdeck_inspector.diagnosis.effects import NO_NAMES, ToolNames
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.transcript import Transcript
from tapdeck_inspector.traces import langfuse, langsmith, logs, otlp
from tapdeck_inspector.traces.model import Trace
from tapdeck_inspector.traces.repeats import without_repeats

_SHAPES: dict[str, Callable[[Any], bool]] = {
    "otlp": otlp.fits,
    "langsmith": langsmith.fits,
    "langfuse": langfuse.fits,
    "crewai": crewai.fits,
    "messages": logs.fits,
    "langchain": langchain.fits,
    "redis_help_demo": redis_demo.fits,
}
"""How to recognise each format, with the most distinctive shape first."""
_TRACES: dict[str, Callable[[Any], list[Trace]]] = {
    "otlp": otlp.read,
    "langfuse": langfuse.read,
    "langsmith": langsmith.read,
    "messages": logs.read,
}
ADAPTERS: dict[str, Callable[[Any], list[Transcript]]] = {
    "messages": lambda log: traced.from_messages(logs.read_logs(log)),
    "langsmith": lambda log: traced.from_steps(langsmith.read(log)),
    "crewai": crewai.read,
    "langchain": langchain.read,
    "redis_help_demo": redis_demo.read,
}
"""The formats whose evidence is a position in the log. The others are diagnosed as their tapes."""


def format_of(log: Any) -> str:
    if name := next((name for name, fits in _SHAPES.items() if fits(log)), None):
        return name
    raise TapdeckError(
        f"The log is in none of these formats: {', '.join(sorted(_SHAPES))}."
        " Nor is it a tape file, a HAR file or a cassette."
    )


def read_traces(log: Any) -> list[Trace]:
    """Read a loaded file that has model calls in it."""
    if (name := format_of(log)) not in _TRACES:
        raise TapdeckError(
            f"This is a {name} log. It lists steps, and does not have the model calls that a tape"
            " is made of. `tapdeck diagnose` reads it as it is."
        )
    with _bounded_depth():
        return without_repeats(_TRACES[name](log))


def read_log(log: Any, adapter: str | None = None, names: ToolNames = NO_NAMES) -> TranscribedRun:
    if adapter is not None and adapter not in ADAPTERS:
        choices = ", ".join(sorted(ADAPTERS))
        raise SettingError(f"There is no adapter {adapter!r}. Choose from {choices}.")
    name = adapter or format_of(log)
    if name in ADAPTERS:
        with _bounded_depth():
            transcripts = ADAPTERS[name](log)
        if any(map(_has_steps, transcripts)):
            return TranscribedRun(transcripts, names=names)
    elif run := traced.from_calls(read_traces(log), names):
        return run
    raise TapdeckError(
        f"Read as {name}, the log has no steps: no answer, tool call or error."
        " Check that it is complete, or name its format with --adapter."
    )


def _has_steps(transcript: Transcript) -> bool:
    acted = any(line.message.role in ("assistant", "tool") for line in transcript.lines)
    return acted or transcript.crash is not None


@contextmanager
def _bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise TapdeckError("The log's spans or values are nested too deeply.") from None
