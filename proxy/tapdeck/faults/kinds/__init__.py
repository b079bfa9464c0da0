"""Every kind of fault. A new one is a module here and a line in this table."""

from tapdeck.faults.declaration import Fault
from tapdeck.faults.kinds.answer import ScriptedAnswer
from tapdeck.faults.kinds.bad_arguments import BadArguments
from tapdeck.faults.kinds.corrupt import Corrupt
from tapdeck.faults.kinds.crash import Crash
from tapdeck.faults.kinds.drop import Drop
from tapdeck.faults.kinds.empty import Empty
from tapdeck.faults.kinds.error import Error
from tapdeck.faults.kinds.hold import Hold
from tapdeck.faults.kinds.latency import Latency
from tapdeck.faults.kinds.lost_answer import LostAnswer
from tapdeck.faults.kinds.max_connections import MaxConnections
from tapdeck.faults.kinds.rate_limit import RateLimit
from tapdeck.faults.kinds.repeat_tool_call import RepeatToolCall
from tapdeck.faults.kinds.slow import Slow
from tapdeck.faults.kinds.split import Split
from tapdeck.faults.kinds.stall import Stall
from tapdeck.faults.kinds.stream_error import StreamError
from tapdeck.faults.kinds.tool_error import ToolError
from tapdeck.faults.kinds.tool_result import ToolResult
from tapdeck.faults.kinds.truncate import Truncate
from tapdeck.faults.kinds.unknown_tool import UnknownTool

# In the order in which they are stacked, from the client to the source: first what a network or a
# gateway would do, then the provider, then the model or the tool.
KINDS: dict[str, type[Fault]] = {
    fault.kind: fault
    for fault in (
        Crash,
        MaxConnections,
        RateLimit,
        Latency,
        Split,
        Slow,
        Stall,
        Drop,
        Truncate,
        StreamError,
        Corrupt,
        Hold,
        Error,
        ToolError,
        Empty,
        LostAnswer,
        UnknownTool,
        BadArguments,
        RepeatToolCall,
        ToolResult,
        ScriptedAnswer,
    )
}
