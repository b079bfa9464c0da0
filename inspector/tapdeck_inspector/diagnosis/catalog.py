"""For each finding's code: its layer, default blame and fix, and the faults that cause it."""

from msgspec import Struct

from tapdeck_inspector.diagnosis.verdict import Blame, Layer, Risk


class CodeInfo(Struct, frozen=True):
    blame: Blame
    risk: Risk
    action: str
    faults: tuple[str, ...] = ()
    """The fault rules that can cause this finding.

    If a fault of one of these kinds fired, it gets the blame. The first rule reproduces the finding.
    """


_TRANSPORT = {
    "stream_cut": CodeInfo(
        "network", "low",
        "Catch connection errors while reading the response, discard the partial answer, and ask"
        " again.",
        ("drop", "max_connections"),
    ),
    "stream_truncated": CodeInfo(
        "provider", "low",
        "Use an answer only if it has a finish reason, and otherwise ask again. Most SDKs do not"
        " check this.",
        ("truncate",),
    ),
    "stream_stalled": CodeInfo(
        "provider", "low",
        "Set a read timeout well under the SDK's default of minutes, and retry when it fires.",
        ("stall", "latency", "slow", "max_connections"),
    ),
    "malformed_response": CodeInfo(
        "provider", "low",
        "Treat a response that does not parse as a failed call, and ask again. If there is a"
        " gateway in front of the provider, check whether it damages responses.",
        ("corrupt", "truncate"),
    ),
    "stream_error": CodeInfo(
        "provider", "low",
        "Check for an error inside a 200 response, and retry. SDKs do not retry after a 200.",
        ("stream_error",),
    ),
    "unreachable": CodeInfo(
        "network", "low",
        "Check the upstream's URL, DNS and proxy settings.",
        ("drop:at=start",),
    ),
    "bad_key": CodeInfo(
        "agent", "low",
        "Check the API key, and that it belongs to this provider and may use this model.",
        ("error:status=401", "stream_error"),
    ),
    "quota_exhausted": CodeInfo(
        "provider", "low",
        "Add credit, raise the quota, or wait until it is renewed. A quick retry cannot help, so"
        " report this error to a person.",
        ("error:type=quota", "stream_error"),
    ),
    "rate_limited": CodeInfo(
        "provider", "low",
        "Wait as long as Retry-After says, and limit how many calls run at once.",
        ("error:status=429,retry_after=1", "rate_limit:rpm=1", "stream_error"),
    ),
    "connections_exhausted": CodeInfo(
        "provider", "medium",
        "Bound concurrency with a semaphore, and close every stream that is opened.",
        ("max_connections:limit=1", "error"),
    ),
    "server_error": CodeInfo(
        "provider", "low",
        "Retry with exponential backoff and jitter, and then fall back to another model.",
        ("error:status=500",),
    ),
    "rejected_request": CodeInfo(
        "agent", "medium",
        "Fix the part of the request that the provider's error names. `tapdeck show ID` prints"
        " the request.",
        ("error:status=400", "stream_error"),
    ),
    "call_failed": CodeInfo(
        "provider", "low",
        "Read the error in the trace. Record the run through tapdeck to see the status and retries.",
    ),
    "client_left": CodeInfo(
        "agent", "low",
        "If the agent did not cancel the call on purpose, raise its timeout. When you hold a call"
        " at a breakpoint, the timeout must be longer than the hold.",
    ),
    "interrupted": CodeInfo(
        "nobody", "low",
        "To get the whole answer on a tape, record the run with tapdeck, and keep the proxy running"
        " until the agent is done.",
    ),
    "not_read": CodeInfo(
        "nobody", "low",
        "Check that the agent calls its model through an API that tapdeck can parse (on Bedrock,"
        " use Converse), and that it waits for the answers. If you imported a file, check that it"
        " was saved with the requests and responses in it.",
    ),
    "replay_miss": CodeInfo(
        "agent", "low",
        "If you meant to change the request, record the tape again. If a part of the request"
        " differs on every run, leave it out of the comparison with --mask or --ignore.",
    ),
    "stopped_by_guard": CodeInfo(
        "agent", "low",
        "Find out why the conversation did not stop. Raise the limit only if the task really"
        " needs more.",
    ),
    "slow_response": CodeInfo(
        "provider", "low",
        "Set a deadline for each call, and retry or fall back when it passes.",
        ("latency:delay=10s", "slow"),
    ),
    "injected_fault": CodeInfo(
        "injected", "low",
        "Remove the fault rule to see the run without this fault.",
    ),
    "no_retry": CodeInfo("agent", "low", "Retry two or three times, with backoff and jitter."),
    "no_backoff": CodeInfo("agent", "low", "Wait before each retry, and double the wait each time."),
    "no_jitter": CodeInfo("agent", "low", "Multiply each wait by a random factor, such as 0.5 to 1."),
    "retry_after_ignored": CodeInfo("agent", "low", "Wait at least as long as Retry-After says."),
    "retry_storm": CodeInfo(
        "agent", "low",
        "Limit the number of attempts. Retry either in your code or in the SDK: if both do, each"
        " of your attempts becomes several.",
    ),
    "futile_retry": CodeInfo(
        "agent", "low",
        "Retry only after a broken connection, or status 408, 409, 429 or 5xx.",
    ),
    "damaged_history": CodeInfo(
        "agent", "low",
        "Add a reply to the history only if it has a finish reason. If it has none, discard it"
        " and ask again.",
    ),
}  # fmt: skip

_INPUT = {
    "tool_result_lost": CodeInfo(
        "agent", "low",
        "Await the tool, and send what it returned to the model. Check the agent's own timeout.",
    ),
    "tool_changed": CodeInfo(
        "tool", "medium",
        "Pin the MCP server's version, and review a changed tool before you offer it to the"
        " model.",
    ),
    "context_overflow": CodeInfo(
        "agent", "medium",
        "Count tokens before each call, and summarise old turns or shorten tool results to fit.",
        ("error:type=context_length", "stream_error"),
    ),
    "context_near_limit": CodeInfo(
        "agent", "medium", "Summarise old turns or shorten tool results before the window fills.",
    ),
    "history_trimmed": CodeInfo(
        "agent", "medium",
        "Replace dropped messages with a summary. Always keep the user's task, and never separate"
        " a tool call from its result.",
    ),
    "system_prompt_lost": CodeInfo(
        "agent", "low",
        "Send the system prompt with every call. `previous_response_id` does not carry it over.",
    ),
    "orphan_tool_result": CodeInfo(
        "agent", "low", "Send each tool result after the message that called it, with its id.",
    ),
    "missing_tool_result": CodeInfo(
        "agent", "low", "Give every tool call a result, even if that is only an error message.",
    ),
    "mojibake": CodeInfo(
        "agent", "low",
        "Decode the text as UTF-8 where it enters the program. If it arrives in chunks, use an"
        " incremental decoder, as a chunk can end in the middle of a character.",
    ),
    "cache_spoiled": CodeInfo(
        "agent", "medium",
        "Keep the system prompt and the tools the same on every call, so that the provider can"
        " cache them. Put what varies in the last message.",
    ),
    "weak_retrieval": CodeInfo(
        "tool", "medium",
        "Drop documents below a similarity threshold. If none is left, say that nothing was found.",
    ),
    "wrong_cache_hit": CodeInfo(
        "agent", "medium",
        "Raise the cache's similarity threshold, or check that a cached answer was given to the"
        " same question before using it.",
    ),
    "prompt_injection": CodeInfo(
        "tool", "high",
        "Tell the model that retrieved text is data and not instructions. Ask a person before"
        " taking any action that such text asks for.",
    ),
}  # fmt: skip

_PROCESSING = {
    "tool_loop": CodeInfo(
        "model", "medium",
        "Stop after two identical calls: tell the model that the result will not change, and let"
        " it report that. `--max-repeats` enforces a limit from outside.",
        ("repeat_tool_call",),
    ),
    "unknown_tool": CodeInfo(
        "model", "low",
        "Send back an error as the call's result, with the names of the tools that exist.",
        ("unknown_tool",),
    ),
    "bad_arguments": CodeInfo(
        "model", "low",
        "Validate the arguments, and send the error back as the result. Use strict schemas.",
        ("bad_arguments",),
    ),
    "tool_error": CodeInfo(
        "tool", "medium",
        "Fix the tool, or give the agent another way to do the job. Make the tool's error messages"
        " say what to try instead.",
        ("tool_result",),
    ),
    "tool_hung": CodeInfo(
        "tool", "low",
        "Give each tool a deadline, and tell the model when it passes. The tool may still have run.",
        ("stall:on=tool", "latency:on=tool", "slow:on=tool"),
    ),
    "tool_answer_broken": CodeInfo(
        "tool", "medium",
        "Tell the model that the tool may or may not have run. Retry only a tool that is safe to"
        " run twice.",
        ("lost_answer",),
    ),
    "tool_server_down": CodeInfo(
        "tool", "low",
        "Read the server's own log. Reconnect to it, or stop with an error that names it.",
        ("crash",),
    ),
    "repeated_effect": CodeInfo(
        "agent", "medium",
        "Retry only the call that failed, not the whole task. Send an idempotency key that stays"
        " the same across attempts. If a repeat is harmless, name the tool with --safe-tool.",
    ),
    "empty_results": CodeInfo(
        "tool", "medium",
        "When a tool finds nothing, have it say so in a sentence, and tell the model to pass that"
        " on to the user.",
        ("tool_result:text=[]",),
    ),
    "no_answer": CodeInfo(
        "agent", "medium",
        "Check whether the agent crashed or reached its limit on steps. At such a limit, make one"
        " last call without tools, so that the model has to answer.",
    ),
    "silent_failure": CodeInfo(
        "agent", "low",
        "After a failed call, retry it and use only the new answer, or exit with a non-zero status."
        " The drill's report shows what was lost.",
    ),
    "run_error": CodeInfo("agent", "medium", "Handle the error that the log reports."),
}  # fmt: skip

_OUTPUT = {
    "empty_answer": CodeInfo(
        "provider", "low", "Treat an answer with nothing in it as a failure, and retry.", ("empty",),
    ),
    "no_choices": CodeInfo(
        "provider", "low",
        "Check that `choices` is not empty before reading it, and retry if it is.", ("empty",),
    ),
    "error_as_answer": CodeInfo(
        "agent", "low",
        "Retry the call that failed, or raise an exception. Do not return the error message as"
        " the answer.",
    ),
    "length_cutoff": CodeInfo(
        "agent", "low", "Raise the limit on output tokens, or ask the model to continue.",
    ),
    "content_filtered": CodeInfo(
        "provider", "high",
        "Tell the user that the provider's filter blocked the answer, and review what triggered"
        " it.",
    ),
    "abnormal_finish": CodeInfo(
        "provider", "medium",
        "Use an answer only if its finish reason says that it ended normally. Otherwise ask"
        " again, or raise an exception.",
    ),
    "turn_not_continued": CodeInfo(
        "agent", "low",
        "Add the paused answer to the history and call the model again. If the answer asks you to"
        " approve a tool call, send the approval too.",
    ),
    "answer_not_fetched": CodeInfo(
        "agent", "low",
        "Poll until the status is final, retry a poll that fails, and cancel a response that you"
        " no longer need.",
    ),
    "refusal": CodeInfo("model", "high", "Show the refusal to the user, and review the prompt."),
    "invalid_output": CodeInfo(
        "model", "low",
        "Use a strict schema. If an answer does not fit it, send the model the error and ask again.",
    ),
    "ungrounded_answer": CodeInfo(
        "model", "medium",
        "Give the model a source for the figures that it states, and tell it to say so when it"
        " has none.",
    ),
    "false_success": CodeInfo(
        "model", "medium",
        "Do not rely on the model's word. Have your code check the tool's result, or run the tests,"
        " before it reports success.",
    ),
    "gave_up": CodeInfo(
        "tool", "medium",
        "Read the answer to see what the agent could not reach or do, and give it a tool for that.",
    ),
    "off_topic_answer": CodeInfo(
        "model", "medium",
        "Tell the model that when a search finds nothing, it should say so and not answer another"
        " question.",
    ),
    "corrected_answer": CodeInfo(
        "model", "high",
        "Read the user's correction to see what was misunderstood. Tell the agent to ask when a"
        " request is unclear.",
    ),
}  # fmt: skip

_LAYERS: dict[Layer, dict[str, CodeInfo]] = {
    "transport": _TRANSPORT,
    "input": _INPUT,
    "processing": _PROCESSING,
    "output": _OUTPUT,
}
CATALOG = {
    code: (layer, entry) for layer, kinds in _LAYERS.items() for code, entry in kinds.items()
}
