"""Whether a tool looks something up or changes something, as far as its name tells."""

import re
from enum import Enum, auto

from tapdeck.wire.model import ToolCall


class Effect(Enum):
    READ = auto()
    WRITE = auto()
    UNKNOWN = auto()


_VERBS = {
    Effect.READ: "browse check describe fetch find get list lookup query read retrieve search view",
    Effect.WRITE: "add append book cancel charge commit create delete deploy edit insert modify"
    " move pay post publish refund remove reserve save send set submit update upload write",
}
_BY_VERB = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TARGET_KEYS = ("tool", "tool_name", "toolName")


def operation(call: ToolCall) -> str:
    """Return the tool's name or, for a gateway to other tools, that of the tool it should run."""
    arguments = call.parsed if isinstance(call.parsed, dict) else {}
    targets = (arguments.get(key) for key in _TARGET_KEYS)
    return next((name for name in targets if name and isinstance(name, str)), call.name)


def effect_of(name: str) -> Effect:
    """Classify a tool by the first verb in its name: `get_book` reads, `slack_sendMessage` writes."""
    words = (word.lower() for word in _WORD.findall(name))
    return next((_BY_VERB[word] for word in words if word in _BY_VERB), Effect.UNKNOWN)
