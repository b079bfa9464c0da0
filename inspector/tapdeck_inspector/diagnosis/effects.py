"""Whether a tool looks something up or changes something.

The first of these that has an answer decides: the user's names, the MCP server's annotations, the
HTTP method, and the verb in the tool's name.
"""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from tapdeck.wire.model import ListedTool, ToolCall
from tapdeck.wire.threads import HANDOFF
from tapdeck_inspector.diagnosis.patterns import LazyPattern


class Effect(Enum):
    READ = auto()
    WRITE = auto()
    IDEMPOTENT = auto()
    """It changes things, but no further when it runs again with the same arguments."""
    UNKNOWN = auto()


class ToolNames(Struct, frozen=True):
    """The globs of `--safe-tool` and `--unsafe-tool`. A tool that fits both is unsafe."""

    safe: tuple[str, ...] = ()
    unsafe: tuple[str, ...] = ()


NO_NAMES = ToolNames()


class Classification(NamedTuple):
    effect: Effect
    reason: str
    """How that is known, as a clause such as "it is a POST"."""
    by_user: bool = False


_VERBS = {
    Effect.READ: "browse check describe fetch find get list lookup query read retrieve search view",
    Effect.WRITE: "add append book buy cancel charge commit create delete deploy edit insert modify"
    " move notify pay post publish purchase refund remove reserve save send set submit transfer"
    " update upload withdraw write",
}
_BY_VERB = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}
_ALSO_NOUNS = ("book", "charge", "commit", "deploy", "post", "purchase", "refund", "transfer")
_FACTS = ("details", "history", "info", "policy", "status")
"""After one of `_ALSO_NOUNS`, these make the name that of a look-up, as in `refund_status`."""
_NO_PLAIN_LOOK_UP = LazyPattern(r"\bcheck (?:in|out)\b|\b(?:exec|execute|run) (?:\w+ )?query\b")
"""These have a verb for reading, but a guest checks in, and a query that is run may be an UPDATE."""
_JOINING = ("and", "or", "then")
_SERVER_PREFIX = LazyPattern(r"^.*(?:__|[./:])(?=[^\W_])")
"""As in `mcp__search__delete_index` and `search.delete`."""
_BY_METHOD = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), Effect.READ),
    **dict.fromkeys(("PUT", "DELETE"), Effect.IDEMPOTENT),
    **dict.fromkeys(("POST", "PATCH"), Effect.WRITE),
}
_WORD = LazyPattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TARGET_KEYS = ("tool", "tool_name", "toolName")


def classify(
    name: str,
    names: ToolNames,
    aliases: Iterable[str] = (),
    listed: ListedTool | None = None,
    method: str = "",
) -> Classification:
    """Say what a tool does. `aliases` are what else the user may call it, such as its server."""
    known_as = [name, *filter(None, aliases)]
    if _fits(known_as, names.unsafe):
        return Classification(Effect.WRITE, "it is named with --unsafe-tool", by_user=True)
    if _fits(known_as, names.safe):
        return Classification(Effect.READ, "it is named with --safe-tool", by_user=True)
    if listed and listed.read_only:
        return Classification(Effect.READ, "its server marks it as read-only")
    if listed and listed.idempotent:
        return Classification(Effect.IDEMPOTENT, "its server marks it as idempotent")
    if listed:
        return Classification(Effect.WRITE, "its server marks it neither read-only nor idempotent")
    if method in _BY_METHOD:
        return Classification(_BY_METHOD[method], f"it is a {method}")
    if (effect := effect_of(name)) is Effect.UNKNOWN:
        return Classification(effect, "nothing shows that it is read-only")
    return Classification(effect, "the verb in its name says so")


def _fits(names: Sequence[str], globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def operation(call: ToolCall) -> str:
    """Return the tool's name or, for a gateway to other tools, that of the tool it should run."""
    arguments = call.parsed if isinstance(call.parsed, dict) else {}
    targets = (arguments.get(key) for key in _TARGET_KEYS)
    return next((name for name in targets if name and isinstance(name, str)), call.name)


def effect_of(name: str) -> Effect:
    """Classify a tool by the first verb in its name: `get_book` reads, `slack_sendMessage` writes.

    A server's name in front of it does not count.
    """
    words = [word.lower() for word in _WORD.findall(_SERVER_PREFIX.sub("", name))]
    verb = next((word for word in words if word in _BY_VERB), None)
    if verb is None or HANDOFF.match(name):
        return Effect.UNKNOWN
    if verb in _ALSO_NOUNS and words[-1] in _FACTS:
        return Effect.READ
    if _BY_VERB[verb] is Effect.WRITE:
        return Effect.WRITE
    # A look-up may be only the first half, as in `find_and_replace` and `search_index_delete`.
    joined = {_BY_VERB.get(word) for before, word in pairwise(words) if before in _JOINING}
    if Effect.WRITE in joined:
        return Effect.WRITE
    ends_in_a_change = _BY_VERB.get(words[-1]) is Effect.WRITE and words[-1] not in _ALSO_NOUNS
    if None in joined or ends_in_a_change or _NO_PLAIN_LOOK_UP.search(" ".join(words)):
        return Effect.UNKNOWN
    return Effect.READ
