"""What particular clients write into a conversation. No other module of the analysis knows a client.

A coding agent puts its own notes into the user's message, and sends its own prompts as if the user
had typed them:

    <system-reminder>The branch is main.</system-reminder>      context
    Fix the failing test.                                       the user's own words
"""

import re
from enum import StrEnum
from typing import NamedTuple


class SideCall(StrEnum):
    """What a call is for, if the client makes it for itself and not to answer the user."""

    TITLE = "title"
    SUMMARY = "summary"
    COMPACTION = "compaction"


class _Wording(NamedTuple):
    context: dict[str, str]
    """How a block of context begins, at the start of a line, and how it ends."""
    prompts: dict[str, SideCall]
    """How a line of a side call's prompt begins. Most side calls are known without this."""


def _tags(*names: str) -> dict[str, str]:
    return {f"<{name}>": f"</{name}>" for name in names}


_CLIENTS = {
    "Claude Code": _Wording(
        _tags("system-reminder", "local-command-caveat", "local-command-stdout")
        | _tags("command-message", "ide_opened_file", "ide_selection", "task-notification"),
        {
            "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools": SideCall.COMPACTION,
            "Your task is to create a detailed summary of the conversation": SideCall.COMPACTION,
            "Your task is to create a detailed summary of this conversation": SideCall.COMPACTION,
            "Write a short summary label describing what these tool calls": SideCall.SUMMARY,
        },
    ),
    "Codex": _Wording(
        _tags("environment_context", "user_instructions", "recommended_plugins")
        | _tags("turn_aborted", "subagent_notification")
        | {"# AGENTS.md instructions": "</INSTRUCTIONS>"},
        {
            "You are performing a CONTEXT CHECKPOINT COMPACTION": SideCall.COMPACTION,
            "Generate a concise, single-line task title": SideCall.TITLE,
        },
    ),
}
_ENDS = {start: end for one in _CLIENTS.values() for start, end in one.context.items()}
_PURPOSES = {start: kind for one in _CLIENTS.values() for start, kind in one.prompts.items()}
_CONTEXT = re.compile(rf"^[ \t]*({'|'.join(map(re.escape, _ENDS))})", re.MULTILINE)
_PROMPT = re.compile(rf"^(?:{'|'.join(map(re.escape, _PURPOSES))})", re.MULTILINE)
_SENT_MEANWHILE = re.compile(
    r"\s*<system-reminder>\s*The user sent a new message while you were working:\n(.*?)"
    r"(?:\n\n(?:IMPORTANT: After completing your|This is how Claude Code surfaces)"
    r"|</system-reminder>)",
    re.DOTALL,
)
"""The block in which Claude Code passes on what the user typed during a turn."""
_RESULT_LABEL = re.compile(
    r"\s*(?:Call id: \S+\s+(?:Observation:|(?=Error:))"  # smolagents
    r"|(?:Observation|(?:Tool|Function) (?:call )?(?:result|output|response)s?):"  # ReAct, SWE-agent
    r"|EXECUTION RESULT of \[\w+\]:"  # OpenHands
    r"|(?=<returncode>|<tool_(?:result|response)>)"  # mini-swe-agent, Hermes
    r"|I ran this command:\s+(?P<command>[^\n]{1,2000})\s+And got this output:)",  # aider
    re.IGNORECASE,
)
"""How an agent labels a tool's result that it sends as a message of the user's."""
_COMMAND_IN_TEXT = re.compile(
    r"```(?:bash|sh|shell|mswea_bash_command)\n(.{1,4000}?)\n```"
    r"|<function=execute_bash>\s*<parameter=command>(.{1,4000}?)</parameter>",
    re.DOTALL,
)
PROMPT_START = 2000
"""How many characters at the start of a prompt say what it is for."""


def split_context(text: str) -> tuple[list[str], list[str]]:
    """Return the texts before, between and after the blocks of context, and then those blocks."""
    own, blocks, position = [], [], 0
    unclosed: set[str] = set()
    for found in _CONTEXT.finditer(text):
        if found.start() < position or (closing := _ENDS[found[1]]) in unclosed:
            continue
        if (end := text.find(closing, found.end())) < 0:
            unclosed.add(closing)
            continue
        before, position = text[position : found.start()], end + len(closing)
        blocks.append(text[found.start() : position])
        typed = _SENT_MEANWHILE.match(blocks[-1])
        own.append(before + typed[1] if typed else before)
    return [*own, text[position:]], blocks


def own_words(text: str) -> str:
    """Return a user's message without the context that the client added to it."""
    own, blocks = split_context(text)
    return "\n".join(filter(None, map(str.strip, own))) if blocks else text


class TextResult(NamedTuple):
    text: str
    command: str | None
    """The shell command that gave it, where the message or the answer before it names one."""


def result_in_text(text: str, answer: str = "") -> TextResult | None:
    """Return the tool's result in a message such as "Observation: 3 rows", which follows `answer`."""
    if (label := _RESULT_LABEL.match(text)) is None:
        return None
    written = ["".join(groups) for groups in _COMMAND_IN_TEXT.findall(answer)]
    return TextResult(
        text[label.end() :].strip(), label["command"] or next(reversed(written), None)
    )


def before_client_prompt(words: str) -> str:
    """Return what the user said, in a message that ends with the prompt of a side call."""
    found = _PROMPT.search(words)
    return words[: found.start()].strip() if found else ""


def known_side_call(prompt: str, *, at_start: bool = False) -> SideCall | None:
    found = _PROMPT.match(prompt) if at_start else _PROMPT.search(prompt, 0, PROMPT_START)
    return _PURPOSES[found[0]] if found else None
