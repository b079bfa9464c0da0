"""The agents that use MCP servers: how each is configured, and the model's script for their task.

The task is to look up two orders at once, refund one, and mail the refund's fresh id to the customer.
The server `shop` is reached over stdio, and `mail` over Streamable HTTP at the URL in MAIL_URL.
"""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from real_agents.agents import CODEX
from real_agents.model import Conversation, Step
from real_agents.workspace import Workspace

PROGRAMS = Path(__file__).with_name("mcp_programs")
INSTRUCTION = "Look at orders A-1 and B-2, refund the first, and tell the customer."
ANSWER = "The customer knows of the refund"
REFUND_ID, MAIL_ID = r"\bre_\w{16}", r"\bmsg_\w{16}"
SEARCH = "ToolSearch"
"""Claude Code offers a server's tools only once the model has asked for them with this one."""
_MOST_RESULTS = 5


@dataclass(frozen=True)
class Client:
    command: tuple[str, ...]
    """The instruction is added as the last argument."""
    configure: Callable[[Workspace, list[str]], None]
    """Writes its settings, given the command line of the stdio server."""
    call: Callable[[str, str, list[dict]], Step]
    """How its model calls a server's tool, once for each set of arguments."""
    answers_questions: bool = False

    def script(self, conversation: Conversation) -> Step:
        results = "\n".join(conversation.results)
        if not (conversation.results or conversation.tools):  # a side request, as for a title
            return Step("Refund an order")
        if len(conversation.results) > _MOST_RESULTS:
            return Step("The tools do not work.")
        if SEARCH in conversation.tools and not conversation.results:
            names = ",".join(re.findall(r"(?m)^mcp__\w+$", conversation.text))
            return Step("", SEARCH, {"query": f"select:{names}"})
        if "arrived broken" not in results:
            return self.call("shop", "get_order", [{"order": "A-1"}, {"order": "B-2"}])
        if not (refund := re.search(REFUND_ID, results)):
            return self.call("shop", "refund_order", [{"order": "A-1", "amount": 25}])
        if not (mail := re.search(MAIL_ID, results)):
            return self.call("mail", "send_mail", [{"text": f"Your refund is {refund[0]}."}])
        return Step(f"{ANSWER} {refund[0]} from mail {mail[0]}.")


def _by_name(server: str, tool: str, arguments: list[dict]) -> Step:
    return Step("", tool, arguments)


def _with_prefix(server: str, tool: str, arguments: list[dict]) -> Step:
    return Step("", f"mcp__{server}__{tool}", arguments)


def _from_code(server: str, tool: str, arguments: list[dict]) -> Step:
    """Codex offers its model one tool that runs JavaScript, and the others inside that."""
    calls = ", ".join(f"tools.mcp__{server}__{tool}({json.dumps(one)})" for one in arguments)
    return Step(
        "", "exec", f"for (const r of await Promise.all([{calls}])) text(r.content[0].text);"
    )


def _write_json(workspace: Workspace, shop: list[str]) -> None:
    servers = {
        "shop": {"command": shop[0], "args": shop[1:]},
        "mail": {"type": "http", "url": "${MAIL_URL}"},
    }
    (workspace.directory / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def _write_toml(workspace: Workspace, shop: list[str]) -> None:
    common = 'required = true\ndefault_tools_approval_mode = "approve"\n'
    folder = Path(workspace.env["HOME"], ".codex")
    folder.mkdir()
    (folder / "config.toml").write_text(
        f"[mcp_servers.shop]\ncommand = {json.dumps(shop[0])}\nargs = {json.dumps(shop[1:])}\n"
        f"{common}[mcp_servers.mail]\n{common}"
    )


# Codex reads no variable in a server's URL, so a shell turns it into an option.
_CODEX = f'exec {shlex.join(CODEX)} --skip-git-repo-check -c mcp_servers.mail.url="$MAIL_URL" "$@"'
_CLAUDE = ("claude", "--mcp-config=mcp.json", "--allowedTools=mcp__shop,mcp__mail", "-p")

CLIENTS = {
    "ts-sdk-1": Client(("node", "agent.mjs", "1"), _write_json, _by_name, answers_questions=True),
    "ts-sdk-2": Client(("node", "agent.mjs", "2"), _write_json, _by_name, answers_questions=True),
    "claude-code": Client(_CLAUDE, _write_json, _with_prefix),
    "codex": Client(("sh", "-c", _CODEX, "sh"), _write_toml, _from_code),
}
