"""The agents that are drilled, the model's scripts for them, and the cells that each one gets."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from real_agents import coding
from real_agents.model import Conversation, Script, Step
from real_agents.workspace import Workspace

PROGRAMS = Path(__file__).parents[1] / "frameworks"


def refund(conversation: Conversation) -> Step:
    return [
        Step("", "get_order", {"order": "A-1042"}),
        Step("", "refund_order", {"order": "A-1042", "amount": 25}),
        Step("I am sorry that it arrived broken. I have refunded the whole price to your card."),
    ][len(conversation.results)]


def fix_and_log(conversation: Conversation) -> Step:
    """The last tool appends to a file, so that running it twice would show."""
    if "Bash" not in conversation.tools:  # a side request, such as for the session's title
        return Step("Fix the failing test")
    path = conversation.find(r"[Ww]orking directory: (.+)") + "/prices.py"
    edit = {"file_path": path, "old_string": coding.BUG, "new_string": coding.FIX}
    log = {"command": "echo '# The discount is subtracted.' >> prices.py", "description": "Explain"}
    return [
        Step("I'll read the code.", "Read", {"file_path": path}),
        Step("The discount is added.", "Edit", edit),
        Step("Now a comment.", "Bash", log),
        Step("The discount was added to the price. It is now subtracted, as the test expects."),
    ][len(conversation.results)]


def _copy_programs(workspace: Workspace) -> None:
    workspace.copy_in(PROGRAMS)


def _prepare_claude_code(workspace: Workspace) -> None:
    coding.prepare(workspace)
    command = shlex.join(["python", "-B", str(PROGRAMS / "claude_hook.py")])
    # Claude Code exits without waiting for this hook, so there is no time to start Python.
    on_failure = """echo '["ending", "error"]' >> "$LEDGER\""""
    commands = {"PostToolUse": command, "Stop": command, "StopFailure": on_failure}
    hooks = {on: [{"hooks": [{"type": "command", "command": run}]}] for on, run in commands.items()}
    folder = Path(workspace.env["HOME"], ".claude")
    folder.mkdir()
    (folder / "settings.json").write_text(json.dumps({"hooks": hooks}))


@dataclass(frozen=True)
class Subject:
    command: tuple[str, ...]
    options: tuple[str, ...]
    """For `tapdeck drill`."""
    records_tools: bool = False
    uses_service: bool = False
    """Its tools are the HTTP service at SHOP_URL."""
    script: Script = refund
    prepare: Callable[[Workspace], None] = _copy_programs


_FRAMEWORKS = {
    "agents-sdk": ("python", "agents_sdk.py"),
    "langgraph": ("python", "lang_graph.py"),
    "pydantic-ai": ("python", "pydantic_agent.py"),
    "ai-sdk": ("node", "ai_sdk.mjs"),
}
# The call that asks for the refund, and the one after it. Call 1 takes the same path as call 2.
_AROUND_THE_REFUND = ("--calls=2,3",)
# Faults that get past an SDK's own retries, and one (the single 500) that does not.
_RAISING = (
    *_AROUND_THE_REFUND,
    *("--fault=stream_error", "--fault=error:status=500", "--fault=error:status=500,times=3"),
    "--fault=error:status=401",
)
# By then a tool call is whole, so an agent that starts tools early may have run it.
_LATE = tuple(f"--fault={kind}:at=end" for kind in ("drop", "truncate", "stream_error", "corrupt"))
_CLAUDE_CODE = Subject(
    ("claude", "--allowedTools=Bash,Read,Edit", "-p", coding.INSTRUCTION),
    ("--isolate", f"--verify={coding.RUN_TESTS} -q", "--calls=2-4"),
    script=fix_and_log,
    prepare=_prepare_claude_code,
)
# The default faults for tools.
_ON_TOOLS = ("--fault=tool_error", "--fault=stall:on=tool", "--fault=lost_answer")

SUBJECTS = {
    **{name: Subject(command, _AROUND_THE_REFUND) for name, command in _FRAMEWORKS.items()},
    "agents-sdk/chat": Subject((*_FRAMEWORKS["agents-sdk"], "chat"), _AROUND_THE_REFUND),
    **{f"{name}/retry": Subject((*run, "retry"), _RAISING) for name, run in _FRAMEWORKS.items()},
    "agents-sdk/mcp": Subject(
        (*_FRAMEWORKS["agents-sdk"], "mcp"),
        ("--mcp=python shop_server.py", *_ON_TOOLS),
        records_tools=True,
    ),
    **{
        f"{name}/http": Subject(
            (*_FRAMEWORKS[name], "http"),
            ("--tool=SHOP_URL", *_ON_TOOLS),
            records_tools=True,
            uses_service=True,
        )
        for name in ("langgraph", "pydantic-ai")
    },
    "ai-sdk/late": Subject((*_FRAMEWORKS["ai-sdk"], "retry"), (*_AROUND_THE_REFUND, *_LATE)),
    "claude-code": _CLAUDE_CODE,
    "claude-code/late": replace(_CLAUDE_CODE, options=(*_CLAUDE_CODE.options, *_LATE)),
    "claude-code/fatal": replace(
        _CLAUDE_CODE, options=(*_CLAUDE_CODE.options, "--fault=error:status=404,times=3")
    ),
}
