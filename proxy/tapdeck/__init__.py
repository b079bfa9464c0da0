"""Record, break and replay an agent's model traffic and tool calls.

`Proxy` starts a proxy for the length of a `with` block, and its `calls` are `Turn` objects.
`@tool` records a Python function's calls, and `mark` adds a note to the timeline.

The names in `__all__` are the whole public interface, and the modules inside this package may
change. Each name is imported on first use, because pytest loads this package into every suite.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapdeck.errors import TapdeckError
    from tapdeck.marks import mark
    from tapdeck.proxy import Proxy
    from tapdeck.records import Call, Turn
    from tapdeck.tools.decorator import tool
    from tapdeck.wire.model import Message, Prompt, Reply, ToolCall

__version__ = "0.2.0"
__all__ = [
    "Call",
    "Message",
    "Prompt",
    "Proxy",
    "Reply",
    "TapdeckError",
    "ToolCall",
    "Turn",
    "mark",
    "tool",
]

_MODULES = {
    "Call": "records",
    "Message": "wire.model",
    "Prompt": "wire.model",
    "Proxy": "proxy",
    "Reply": "wire.model",
    "TapdeckError": "errors",
    "ToolCall": "wire.model",
    "Turn": "records",
    "mark": "marks",
    "tool": "tools.decorator",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'tapdeck' has no attribute {name!r}")
        return getattr(import_module(f"tapdeck.{_MODULES[name]}"), name)
