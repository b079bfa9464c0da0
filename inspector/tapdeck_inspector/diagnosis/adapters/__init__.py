"""Reads other tools' logs as runs, so that the same rules apply to them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.files import read_text
from tapdeck.wire.lenient import loads
from tapdeck_inspector.diagnosis.adapters import crewai, langchain, langsmith, messages, redis_demo
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.transcript import Transcript

Adapter = Literal["messages", "langchain", "langsmith", "crewai", "redis_help_demo"]

ADAPTERS: dict[str, tuple[Callable[[Any], bool], Callable[[Any], list[Transcript]]]] = {
    "langsmith": (langsmith.fits, langsmith.read),
    "crewai": (crewai.fits, crewai.read),
    "messages": (messages.fits, messages.read),
    "langchain": (langchain.fits, langchain.read),
    "redis_help_demo": (redis_demo.fits, redis_demo.read),
}
"""How to recognise each format and how to read it, with the most distinctive shape first."""


def load_log(path: Path) -> Any:
    """Parse a file of JSON or JSON Lines, or CrewAI's text log."""
    text = read_text(path).strip()
    if not text:
        raise TapdeckError(f"{path} is empty, so there is nothing to diagnose.")
    try:
        return crewai.parse_text(text) or _json_values(text)
    except ValueError as error:
        raise TapdeckError(f"{path} is neither JSON nor a CrewAI log: {error}.") from error


def _json_values(text: str) -> Any:
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and all(line[0] + line[-1] == "{}" for line in lines):
        return [loads(line) for line in lines]
    return loads(text)


def read_log(log: Any, adapter: str | None = None) -> TranscribedRun:
    names = ", ".join(sorted(ADAPTERS))
    if adapter is None:
        adapter = next((name for name, (fits, _) in ADAPTERS.items() if fits(log)), None)
        if adapter is None:
            raise TapdeckError(
                f"The log has the shape of none of these formats: {names}."
                " For a capture of HTTP traffic, use `tapdeck import` first."
            )
    elif adapter not in ADAPTERS:
        raise SettingError(f"There is no adapter {adapter!r}. Choose from {names}.")
    transcripts = ADAPTERS[adapter][1](log)
    if not any(map(_has_steps, transcripts)):
        raise TapdeckError(
            f"Read as {adapter}, the log has no steps: no answer, tool call or error."
            " Check that it is complete, or name its format with --adapter."
        )
    return TranscribedRun(transcripts)


def _has_steps(transcript: Transcript) -> bool:
    acted = any(line.message.role in ("assistant", "tool") for line in transcript.lines)
    return acted or transcript.crash is not None
