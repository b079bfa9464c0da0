"""Classifies a tool's result as data, nothing or an error, however the tool spells it."""

import re
from enum import Enum, auto
from typing import Any

from tapdeck.wire.lenient import loads
from tapdeck.wire.model import Message
from tapdeck_inspector.diagnosis.patterns import LazyPattern


class ResultKind(Enum):
    DATA = auto()
    BLANK = auto()
    """No text at all, which is also how a tool that is run for its effect reports success."""
    EMPTY = auto()
    """It worked and found nothing."""
    ERROR = auto()


_HEAD = 400
"""How many characters are searched for an error. Further in, the word "error" is just data."""

_ERROR = LazyPattern(
    r"\W{0,4}(?:(?:an? )?(?:[\w.]+ ){0,2}(?:[\w.]*(?:error|exception)|failed|failure)\s?(?:[:(]|$)"
    r"|(?:an? )?(?:\w+ )?error (?:occurred|-?\d+|(?:while|when|in|\w+ing)\b.{0,160}(?::|$))"
    r"|(?:\w+ ){1,3}failed (?:with|because|due)\b"
    r"|(?:invalid|missing required|unknown|unsupported) (?:[\w-]+ ){0,2}"
    r"(?:argument|command|credential|input|key|parameter|request|token|tool)s?\b"
    r"|failed to|unable to|could not|cannot |fatal:|traceback \(most"
    r"|(?:(?:[\w.-]+ ){0,4}(?:returned|responded with|answered) )?"
    r"(?:http\W{0,2})?[45]\d\d (?:bad|unauth|forbid|too many|internal|service|gateway)"
    r"|(?:\w+ ){0,3}(?:timed out|unavailable|denied|refused|limit exceeded)\W{0,2}$"
    r"|エラー|[错錯][误誤]|[^。\n]{0,20}(?:失敗しました|エラーが発生|失[败敗](?:[:：，。]|$)))",
    re.IGNORECASE,
)
ERROR_TAG = LazyPattern(r"<((?:tool_(?:use_|call_)?)?error)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_NOTHING = LazyPattern(
    r"\W{0,4}(?:(?:no|0) (?:[\w-]+ ){0,3}(?:results?|data|match(?:es)?|records?|found|available)\b"
    r"|(?:found|returned) (?:no|0|nothing)\b|nothing found|(?:\w+ ){0,3}not found\W{0,2}$"
    r"|[^。\n]{0,20}(?:見つかりません|該当なし|[没沒未]有?找到|[无無][结結]果))",
    re.IGNORECASE,
)
_NOT_FOUND = LazyPattern(r"not found|no such|does ?n[o']t exist|見つかりません|不存在|找不到", re.I)
_MCP_REPR_FLAG = LazyPattern(r"\bis_?error=True\W{0,2}$", re.IGNORECASE)
_MCP_REPR_TEXT = LazyPattern(r"""TextContent\(type='text', text=(['"])((?:(?!\1)[^\\]|\\.)*+)""")
_ESCAPE = LazyPattern(r"\\([n'\"\\])")

_ENVELOPES = ("content", "result", "output", "text")
"""Keys under which frameworks and MCP put what the tool itself said."""
_FLAGS: dict[str, tuple[object, ...]] = {
    "isError": (True,),
    "is_error": (True,),
    "success": (False,),
    "ok": (False,),
    "status": ("error",),
}
_STATUS_KEYS = ("status", "status_code", "statusCode", "code")
_BAD_STATUS = LazyPattern(r"[45]\d\d|fail(?:ed|ure)?")
_BOOKKEEPING = LazyPattern(
    r"code|count|detail|errors?|has_?more|limit|message|msg|next\w*|offset|ok|page\w*|query|reason"
    r"|status(?:_?code)?|success|total(?:_?(?:count|results))?",
    re.IGNORECASE,
)
"""Keys that describe a response, and are none of its data."""


def assess(result: Message) -> tuple[ResultKind, str]:
    """Return the result's kind, and its text without any JSON or MCP wrapper."""
    kind, gist = _of_text(result.text, depth=4)
    if result.is_error:
        return ResultKind.ERROR, gist
    return (ResultKind.DATA if result.attachments else kind), gist


def not_found(gist: str) -> bool:
    """Return whether an error only says that the thing asked for does not exist."""
    return bool(_NOT_FOUND.search(gist, 0, _HEAD))


def _of_text(text: str, depth: int) -> tuple[ResultKind, str]:
    text = text.strip()
    if not text:
        return ResultKind.BLANK, text
    if text in ("None", "null", "()"):
        return ResultKind.EMPTY, text
    if tagged := ERROR_TAG.match(text):
        return ResultKind.ERROR, tagged[2].strip()
    if depth and (inner := _MCP_REPR_TEXT.search(text)) and inner.start() < 80:
        # Agents often pass on `str(result)` of an MCP call instead of its content.
        said = _ESCAPE.sub(lambda escape: escape[1].replace("n", "\n"), inner[2])
        kind, gist = _of_text(said, depth - 1)
        return (ResultKind.ERROR if _MCP_REPR_FLAG.search(text[-40:]) else kind), gist
    if depth and text[0] in '[{"':
        try:
            return _of_value(loads(text), text, depth - 1)
        except ValueError:
            pass  # prose can begin with a bracket too
    if _ERROR.match(text[:_HEAD].partition("\n")[0]):
        return ResultKind.ERROR, text
    return (
        ResultKind.EMPTY if len(text) < _HEAD and _NOTHING.match(text) else ResultKind.DATA
    ), text


def _of_value(value: Any, text: str, depth: int) -> tuple[ResultKind, str]:
    if isinstance(value, str):
        return _of_text(value, depth)
    if isinstance(value, list):
        if len(value) == 1 and isinstance(value[0], dict) and value[0].get("type") == "text":
            return _of_value(value[0].get("text"), text, depth)
        return (ResultKind.DATA if value else ResultKind.EMPTY), text
    if not isinstance(value, dict):
        return (ResultKind.EMPTY if value is None else ResultKind.DATA), text
    inner = next((value[key] for key in _ENVELOPES if key in value), text)
    if inner is text or not (len(value) == 1 or value.keys() & _FLAGS):
        kind, gist = (ResultKind.EMPTY if _holds_nothing(value) else ResultKind.DATA), text
    else:
        kind, gist = _of_value(inner, text, depth)
    return (ResultKind.ERROR if _reports_failure(value) else kind), gist


def _reports_failure(value: dict[str, Any]) -> bool:
    if value.get("error") or any(value.get(key) in bad for key, bad in _FLAGS.items()):
        return True
    # A record can have a status of its own, so these count only with no data beside them.
    statuses = (str(value.get(key)).lower() for key in _STATUS_KEYS)
    failed = value.get("errors") or any(map(_BAD_STATUS.fullmatch, statuses))
    return bool(failed) and all(map(_holds_nothing, _payload(value)))


def _payload(value: dict[str, Any]) -> list[Any]:
    return [item for key, item in value.items() if not _BOOKKEEPING.fullmatch(key)]


def _holds_nothing(value: Any, depth: int = 3) -> bool:
    """True of `{}` and `{"query": "x", "data": {"hits": []}}`, but not of `{"ok": true}`."""
    if not (isinstance(value, dict) and value and depth):
        return value in ([], {}, None)
    rest = _payload(value)
    return bool(rest) and all(_holds_nothing(item, depth - 1) for item in rest)
