"""The agents: how each one is started, what it is asked, and how its work is checked."""

from collections.abc import Callable
from dataclasses import dataclass

from real_agents import clocks, coding, tickets
from real_agents.model import Script
from real_agents.workspace import Workspace


@dataclass(frozen=True)
class Agent:
    command: tuple[str, ...]
    """The instruction is added as the last argument."""
    script: Script
    date_pattern: str
    """Finds today's date in its requests, as group 1."""
    instruction: str
    changed_instruction: str
    prepare: Callable[[Workspace], None]
    is_done: Callable[[Workspace], bool]
    clocks: Callable[[], clocks.Clocks]


def _coder(
    command: tuple[str, ...], script: Script, date_pattern: str, dates: Callable[[], clocks.Clocks]
) -> Agent:
    instructions = coding.INSTRUCTION, coding.CHANGED_INSTRUCTION
    return Agent(
        command, script, date_pattern, *instructions, coding.prepare, coding.is_done, dates
    )


def _framework(interpreter: str, program: str) -> Agent:
    return Agent(
        command=(interpreter, program),
        script=tickets.script,
        date_pattern=tickets.DATE_PATTERN,
        instruction=tickets.INSTRUCTION,
        changed_instruction=tickets.CHANGED_INSTRUCTION,
        prepare=tickets.prepare,
        is_done=tickets.is_done,
        clocks=clocks.weeks_apart,
    )


_CODEX_SETTINGS = (
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "features.apps=false",
    "features.plugins=false",
    "feedback.enabled=false",
    "otel.metrics_exporter=none",
)
# Codex reads no base URL variable, so a shell turns the one that `run` sets into an option.
CODEX = (
    *("sh", "-c", 'exec codex exec -c openai_base_url="$OPENAI_BASE_URL" "$@"', "sh"),
    *(f"--config={setting}" for setting in _CODEX_SETTINGS),
    "--sandbox=workspace-write",
)

AGENTS = {
    "claude-code": _coder(
        ("claude", "--allowedTools=Bash,Read,Edit", "-p"),
        coding.claude_code,
        r"[Tt]oday's date is ([\d-]+)",
        clocks.weeks_apart,
    ),
    "codex": _coder(CODEX, coding.codex, r"<current_date>([\d-]+)", clocks.time_zones_apart),
    "agents-sdk": _framework("python", "agents_sdk.py"),
    "pydantic-ai": _framework("python", "pydantic_agent.py"),
    "langgraph": _framework("python", "lang_graph.py"),
    "ai-sdk": _framework("node", "ai_sdk.mjs"),
}
