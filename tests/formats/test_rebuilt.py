"""Traces and logs of messages become tapes, with nothing added that they do not say."""

import copy
import json
import subprocess
import sys

import pytest

from tapdeck.errors import TapdeckError
from tapdeck.wire.model import Stop, Usage
from tapdeck_inspector import diagnose
from tapdeck_inspector.diagnosis.adapters import load_log
from tapdeck_inspector.diagnosis.adapters.reading import read_traces
from tapdeck_inspector.diagnosis.unstored import turns_of
from tapdeck_inspector.traces import rebuild
from tapdeck_inspector.traces.payloads import read_prompt, read_usage
from tests.support.runs import codes
from tests.support.shared import shared

ASK, DONE, ARGS = "Refund A-7", "I have successfully refunded your order.", {"order": "A-7"}
FAILED, TEXT = "Error: card declined", json.dumps(ARGS)
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": TEXT}}
CHAT = [
    {"role": "user", "content": ASK},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": FAILED},
    {"role": "assistant", "content": DONE},
]
ANTHROPIC = [
    CHAT[0],
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c1", "name": "refund", "input": ARGS}],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": "c1", "is_error": True, "content": FAILED}
        ],
    },
    {"role": "assistant", "content": [{"type": "text", "text": DONE}]},
]
RESPONSES = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASK}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Easy."}]},
    {"type": "function_call", "call_id": "c1", "name": "refund", "arguments": TEXT},
    {"type": "function_call_output", "call_id": "c1", "output": FAILED},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]},
]
LANGCHAIN = [
    {"type": "human", "content": ASK},
    {"type": "ai", "content": "", "tool_calls": [{"id": "c1", "name": "refund", "args": ARGS}]},
    {"type": "tool", "content": FAILED, "tool_call_id": "c1", "status": "error"},
    {"type": "ai", "content": DONE},
]
GEMINI = [
    {"role": "user", "parts": [{"text": ASK}]},
    {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": ARGS}}]},
    {
        "role": "user",
        "parts": [{"functionResponse": {"name": "refund", "response": {"error": FAILED}}}],
    },
    {"role": "model", "parts": [{"text": DONE}]},
]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": ASK}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c1", "name": "refund", "arguments": ARGS}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": FAILED}]},
    {"role": "assistant", "parts": [{"type": "text", "content": DONE}]},
]
MODEL = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"}
TOKENS = {"gen_ai.usage.input_tokens": 12, "gen_ai.usage.output_tokens": 5}


def wrapped(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wrapped, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def pairs(fields):
    return [
        {"key": key, "value": wrapped(value)} for key, value in fields.items() if value is not None
    ]


def span(n, attributes, parent=None, trace="aa", events=(), **more):
    start = (1_767_225_600 + n) * 10**9
    return {
        "traceId": trace,
        "spanId": f"{n:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + 5 * 10**8),
        "attributes": pairs(attributes),
        "events": [{"name": name, "attributes": pairs(fields)} for name, fields in events],
        **more,
    }


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, inner in items for k, v in flat(f"{prefix}.{key}", inner).items()}


def genai(n, encode=json.dumps):
    return MODEL | {
        "gen_ai.input.messages": encode(PARTS[:n]),
        "gen_ai.output.messages": encode([PARTS[n]]),
    }


def indexed(n):
    said = [CHAT[0], {**CHAT[1], "tool_calls": [{"id": "c1", **CALL["function"]}]}, *CHAT[2:]]
    return (
        {"llm.request.type": "chat"}
        | flat("gen_ai.prompt", said[:n])
        | flat("gen_ai.completion", [said[n]])
    )


def openinference(n):
    said = [
        {"message": m}
        for m in (CHAT[0], {**CHAT[1], "tool_calls": [{"tool_call": CALL}]}, *CHAT[2:])
    ]
    both = flat("llm.input_messages", said[:n]) | flat("llm.output_messages", [said[n]])
    return {"openinference.span.kind": "LLM"} | both


def events(n):
    asked = [(f"gen_ai.{m['role']}.message", {**m, "id": m.get("tool_call_id")}) for m in CHAT[:n]]
    return [*asked, ("gen_ai.choice", {"index": 0, "message": CHAT[n]})]


def log_records():
    records = [
        {"traceId": "aa", "spanId": f"{n:016x}", "eventName": name, "body": wrapped(body)}
        for n in (1, 3)
        for name, body in events(n)
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def observation(n):
    when = f"2026-01-01T00:00:0{n}Z"
    said = {"input": json.dumps(CHAT[:n]), "output": CHAT[n]}
    return {"id": str(n), "traceId": "t", "type": "GENERATION", "startTime": when, **said}


def run(n):
    start = {
        "id": n,
        "run_type": "llm",
        "parent_run_id": 9,
        "inputs": {"messages": [LANGCHAIN[:n]]},
    }
    return [
        start,
        {"id": n, "inputs": None, "outputs": {"generations": [[{"message": LANGCHAIN[n]}]]}},
    ]


def ai_sdk(n):
    call = {"toolCallId": "c1", "toolName": "refund"}
    result = {"type": "tool-result", **call, "output": {"type": "error-text", "value": FAILED}}
    said = [
        CHAT[0],
        {"role": "assistant", "content": [{"type": "tool-call", **call, "input": ARGS}]},
        {"role": "tool", "content": [result]},
    ]
    asks = {"ai.response.toolCalls": json.dumps([{**call, "input": TEXT}])}
    told = asks if n == 1 else {"ai.response.text": DONE}
    return {
        "ai.operationId": "ai.streamText.doStream",
        "ai.prompt.messages": json.dumps(said[:n]),
    } | told


def flattened(n):
    text = f"Human: {ASK}" + (f"\nAI: \nTool: {FAILED}" if n == 3 else "")
    start, end = run(n)
    return [start | {"inputs": {"prompts": [text]}}, end]


def by_library(**spans):
    scopes = [{"scope": {"name": name}, "spans": own} for name, own in spans.items()]
    return {"resourceSpans": [{"scopeSpans": scopes}]}


STORIES = {
    "chat": {"messages": CHAT},
    "anthropic": {"system": "Be brief.", "messages": ANTHROPIC},
    "responses": {"input": RESPONSES[:-1], "output": RESPONSES[-1:]},
    "bare responses": RESPONSES,
    "langchain": LANGCHAIN,
    "langchain dicts": [{"type": m["type"], "data": m} for m in LANGCHAIN],
    "gemini": {"contents": GEMINI},
    "every request": [{"messages": CHAT[:1]}, {"messages": CHAT[:3]}, {"messages": CHAT}],
    "greeting": [{"role": "assistant", "content": "Hello!"}, *CHAT],
    "genai": otlp(span(3, genai(3)), span(1, genai(1))),
    "structured": otlp(*(span(n, genai(n, list)) for n in (1, 3))),
    "indexed": otlp(*(span(n, indexed(n)) for n in (1, 3))),
    "openinference": otlp(*(span(n, openinference(n)) for n in (1, 3))),
    "span events": otlp(*(span(n, MODEL, events=events(n)) for n in (1, 3))),
    "log records": [log_records(), otlp(span(1, MODEL), span(3, MODEL))],
    "traced twice": otlp(
        span(1, genai(1)), span(2, MODEL, 1), span(3, MODEL), span(4, genai(3), 3)
    ),
    "ai sdk": otlp(
        span(9, {"ai.operationId": "ai.streamText", "ai.response.text": DONE}),
        *(span(n, ai_sdk(n), 9) for n in (1, 3)),
    ),
    "two libraries": by_library(
        one=[span(n, genai(n)) for n in (1, 3)],
        other=[span(n, openinference(n), trace="bb") for n in (1, 3)],
    ),
    "langfuse": {"trace": {}, "observations": [observation(3), observation(1)]},
    "langfuse list": {"data": [observation(1), observation(3)]},
    "langsmith": [{"id": 9, "run_type": "chain"}, *run(1), *run(3)],
}


def rebuilt(log):
    return turns_of(rebuild.Rebuilt(read_traces(log), 1_767_225_600).recordings())


@pytest.fixture
def save(tmp_path):
    def save(log, name="log.json"):
        (path := tmp_path / name).write_text(log if isinstance(log, str) else json.dumps(log))
        return path

    return save


@pytest.mark.parametrize("log", STORIES.values(), ids=STORIES)
def test_every_shape_gives_the_same_calls_and_diagnosis(log):
    first, second = rebuilt(log)
    (asked,) = first.reply.message.tool_calls
    assert (first.prompt.history.last.text, asked.name, asked.parsed) == (ASK, "refund", ARGS)
    assert FAILED in second.prompt.history.last.text and second.reply.message.text == DONE
    assert second.call.parent == first.call.id
    for call in (first.call, second.call):
        assert (call.source, call.outcome) == ("rebuilt", "ok")
        assert call.finish_reason is call.input_tokens is call.cost_usd is call.ttft_ms is None
    assert diagnose(log).chain == ("tool_error", "false_success")


def test_the_ai_sdks_results_are_unwrapped_and_its_embeddings_counted(cli, save):
    tool = {
        "ai.operationId": "ai.toolCall",
        "ai.toolCall.name": "refund",
        "ai.toolCall.result": '"No"',
    }
    embed = {"ai.operationId": "ai.embed.doEmbed"}
    log = otlp(span(1, ai_sdk(1)), span(2, tool), span(3, ai_sdk(3)), span(4, embed))
    first, ran, second = rebuilt(log)
    assert (ran.call.caused_by, ran.reply.message.text) == (first.call.id, "No")
    assert (second.prompt.history.last.text, second.prompt.history.last.is_error) == (FAILED, True)
    assert "Left out 1 embedding span" in cli("import", save(log)).stderr


def test_equal_calls_that_one_library_noted_or_whose_ids_differ_are_all_kept():
    twins = [span(1, genai(1) | {"gen_ai.response.id": id}, spanId=id) for id in "ab"]
    assert len(rebuilt(by_library(one=twins[:1], other=twins[1:]))) == 2
    assert len(rebuilt(otlp(*(span(1, genai(1), spanId=id) for id in "ab")))) == 2


ANSWERED = {"run_type": "llm", "inputs": {"prompts": ["Hi"]}, "outputs": {"text": "Hello."}}


@pytest.mark.parametrize(
    ("root", "children", "code"),
    [
        ({}, flattened(1) + flattened(3), "false_success"),
        ({"error": "OutputParserException"}, [ANSWERED], "run_error"),
        ({"feedback": {"user_correction": "Say more."}}, [ANSWERED], "corrected_answer"),
        ({}, [{"run_type": "retriever", "error": "Index down"}, ANSWERED], "tool_error"),
    ],
)
def test_a_trace_and_its_tape_have_the_same_finding(cli, save, root, children, code):
    path = save({"id": 9, "run_type": "chain", "child_runs": children, **root})
    cli("import", path)
    assert code in codes(diagnose(path))
    assert diagnose("log").chain == diagnose(path).chain


def test_a_last_model_call_that_failed_is_not_healthy():
    failed = ANSWERED | {"outputs": None, "error": "Error code: 429"}
    assert diagnose({"run_type": "chain", "child_runs": [ANSWERED, failed]}).status == "failed"


def test_a_crash_is_tied_to_its_own_trace_among_others_that_overlap(cli, save):
    root = span(1, {}, endTimeUnixNano=span(9, {})["endTimeUnixNano"], status={"code": 2})
    cli("import", save(otlp(root, span(2, genai(3), 1), span(3, genai(3), trace="bb"))))
    crash = next(one for one in diagnose("log").findings if one.code == "run_error")
    assert [one.call for one in crash.evidence] == [1]


def test_indented_values_in_a_row_are_read_and_a_cut_is_named(save):
    text = "\n".join(json.dumps(message, indent=2) for message in CHAT)
    assert load_log(save(text)) == CHAT
    with pytest.raises(TapdeckError, match="cut off"):
        load_log(save(text[:-9]))


def test_the_diagnosis_of_a_file_quotes_no_credential(save):
    key = "sk-proj-" + "aB3dE6gH9j" * 5
    said = str(diagnose(save([*CHAT[:2], CHAT[2] | {"content": f"Error: bad key {key}"}])))
    assert "bad key" in said and key[:20] not in said


def test_real_exports_hold_what_is_expected():
    folder = shared("exports")
    for name, expected in json.loads((folder / "expect.json").read_text("utf-8")).items():
        said = [t.reply.message for t in rebuilt(load_log(folder / name)) if t.call.kind == "model"]
        assert expected == {
            "model_calls": len(said),
            "tool_calls": [call.name for one in said for call in one.tool_calls],
            "last_text": [one.text for one in said if one.text][-1].strip(),
        }, name


def test_evidence_in_a_log_has_the_position_of_the_files_own_message():
    log = copy.deepcopy(ANTHROPIC)
    log[1]["content"].insert(0, {"type": "tool_use", "id": "c0", "name": "look", "input": {}})
    log[2]["content"].insert(0, {"type": "tool_result", "tool_use_id": "c0", "content": "paid"})
    evidence = diagnose({"system": "Be brief.", "messages": log}).findings[0].evidence
    assert [(piece.call, piece.message) for piece in evidence] == [(None, 3), (None, 4)]


def test_what_only_some_dialects_hold_is_kept():
    assert rebuilt(ANTHROPIC)[1].prompt.history.last.is_error
    patch = {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": "*** x"}
    assert rebuilt([CHAT[0], patch])[0].reply.message.tool_calls[0].type == "custom"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    turn = rebuilt([{"role": "user", "content": [image]}, CHAT[3]])[0]
    assert turn.prompt.history.last.attachments == ("image/png",)


def test_a_whole_request_to_bedrock_is_read():
    tool = {"toolSpec": {"name": "refund", "inputSchema": {"json": {"type": "object"}}}}
    asked = {"modelId": "nova", "system": [{"text": "Be brief."}], "toolConfig": {"tools": [tool]}}
    prompt = read_prompt(asked | {"messages": [{"role": "user", "content": [{"text": ASK}]}]}, {})
    assert (prompt.model, prompt.instructions) == ("nova", "Be brief.")
    assert (prompt.history.last.text, prompt.tools[0].schema) == (ASK, {"type": "object"})


def test_the_result_with_which_a_log_ends_is_a_run_of_its_tool():
    asked, ran = rebuilt(ANTHROPIC[:3])
    assert (ran.call.tool, ran.call.outcome, ran.call.caused_by) == (
        "refund",
        "tool_error",
        asked.call.id,
    )


def test_tool_spans_are_tied_to_their_calls_unless_they_say_nothing():
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
    given = {"traceloop.entity.input": json.dumps({"args": [], "kwargs": ARGS})}
    failed = span(2, tool | given | {"error.type": "PayError"}, status={"code": 2, "message": "no"})
    asked, ran = rebuilt(otlp(span(1, genai(1)), failed, span(3, tool)))
    assert (ran.tool.call.parsed, ran.call.error, ran.call.caused_by) == (
        ARGS,
        "PayError: no",
        asked.call.id,
    )


@pytest.mark.parametrize(
    "withheld",
    [
        {},
        {
            "gen_ai.output.messages": json.dumps(
                [{"role": "assistant", "parts": [{"type": "text"}]}]
            )
        },
        {"gen_ai.output.messages": json.dumps(PARTS[3:])[:40]},
        {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.finish_reason": "stop"},
        {"gen_ai.completion.0.tool_calls.0.name": "refund"},
        {"output.value": "__REDACTED__"},
    ],
)
def test_an_answer_that_the_trace_lacks_is_not_an_empty_one(withheld):
    prompt = {"gen_ai.input.messages": json.dumps(PARTS[:1])}
    for more, outcome in (({}, "ok"), (prompt, "interrupted")):
        log = otlp(span(1, MODEL | TOKENS | withheld | more))
        (turn,) = rebuilt(log)
        assert (turn.call.outcome, turn.call.input_tokens, turn.reply.message.text) == (
            outcome,
            12,
            "",
        )
        assert "does not have" in turn.call.error and "empty_answer" not in codes(diagnose(log))


def test_an_empty_answer_and_a_cut_one_are_found():
    def answering(**said):
        return otlp(span(1, genai(1) | {"gen_ai.output.messages": json.dumps([PARTS[3] | said])}))

    assert diagnose(answering(parts=[])).root_cause == "empty_answer"
    assert rebuilt(answering(finish_reason="max_tokens"))[0].reply.stop is Stop.LENGTH


@pytest.mark.parametrize(
    ("message", "kind", "status", "outcome"),
    [
        ("Error code: 429 - slow down", None, 429, "http_error"),
        ("no", "openai.AuthenticationError", 401, "http_error"),
        ("", "503", 503, "http_error"),
        ("timed out after 500 ms", "APITimeoutError", None, "dropped"),
    ],
)
def test_a_failed_span_is_a_failed_call(message, kind, status, outcome):
    facts = MODEL | {"gen_ai.input.messages": json.dumps(PARTS[:1]), "error.type": kind}
    log = otlp(span(1, facts, status={"code": "STATUS_CODE_ERROR", "message": message}))
    (turn,) = rebuilt(log)
    assert (turn.call.status, turn.call.outcome) == (status, outcome)
    assert message in turn.call.error and diagnose(log).status == "failed"


def test_each_of_several_traces_is_a_conversation_and_a_crash_is_found():
    root = span(9, {}, status={"code": 2, "message": "KeyError: 'total'"})
    log = [otlp(span(1, genai(3), 9), root), otlp(span(2, genai(1), trace="bb"))]
    assert [turn.call.conversation for turn in rebuilt(log)] == [1, 2]
    assert "run_error" in codes(diagnose(log))


@pytest.mark.parametrize(
    "usage",
    [
        {
            "prompt_tokens": 100,
            "completion_tokens": 9,
            "prompt_tokens_details": {"cached_tokens": 40},
        },
        {"input_tokens": 60, "output_tokens": 9, "cache_read_input_tokens": 40},
        {"input_tokens": "100", "output_tokens": 9, "cache_read.input_tokens": 40},
        {"input": 60, "output": 9, "input_cache_read": 40, "total": 109},
        {"input": 100, "output": 9, "input_cache_read": 40, "total": 109},
    ],
)
def test_input_tokens_include_the_cache_once(usage):
    assert read_usage(usage) == Usage(100, 9, 40)


def test_an_imported_log_is_marked_and_shows_no_made_up_figure(cli, save):
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, CHAT))
    assert "--match order" in cli("import", save(lines, "log.jsonl")).stderr
    row = next(line for line in cli("calls").stdout.splitlines() if "rebuilt:" in line)
    assert "200" not in row and ":" not in row.replace("rebuilt:", "")
    assert "200" not in cli("show", 1).stdout
    assert cli.json("conversations")[0]["duration_ms"] is None
    assert "--replay log --on-miss error --match order" in cli("diagnose", "log").stdout


@pytest.mark.parametrize(("name", "flags"), [("a.tape", []), ("a.otlp", ["--otlp-content"])])
def test_a_rebuilt_tape_survives_an_export(cli, save, tmp_path, name, flags):
    cli("import", save(ANTHROPIC))
    cli("export", "log", "-o", tmp_path / name, *flags)
    cli("import", tmp_path / name, "--tape", "again")
    calls = [call for call in cli.json("calls", "--tape", "again") if call["kind"] == "model"]
    assert [(c["source"], c["outcome"], c["finish_reason"]) for c in calls] == [
        ("rebuilt", "ok", None)
    ] * 2
    assert diagnose("again").chain == ("tool_error", "false_success")


def test_diagnose_reads_a_capture_and_stores_nothing(cli, save, tmp_path):
    cli("import", save(CHAT))
    cli("export", "log", "-o", har := tmp_path / "capture.json", "--format", "har")
    diagnosis = diagnose(har)
    assert diagnosis.chain == ("tool_error", "false_success")
    assert "--replay" not in str(diagnosis) and len(cli.json("tapes")) == 1


def test_credentials_in_a_trace_are_not_stored(cli, save):
    key = "sk-proj-" + "aB3dE6gH9j" * 5
    settings = {"invocation_params": {"model": "m", "openai_api_key": "hunter2-hunter2"}}
    failed = {"run_type": "llm", "inputs": {"messages": CHAT[:1]}, "extra": settings}
    errors = (f"Error code: 401 - Incorrect API key provided: {key}", f"Bad key {key}")
    cli("import", save([failed | {"error": error} for error in errors]))
    stored = cli("export", "log").stdout
    assert "Incorrect API key" in stored and key not in stored and "hunter2" not in stored


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ([{"task": "Go", "status": "completed"}], "`tapdeck diagnose` reads it"),
        ('2026-01-05 09:00:00: task="Go", status="started"', "crewai log"),
        ({"answer": "Yes", "sources": []}, "redis_help_demo log"),
        (otlp(span(1, {"http.method": "GET"})), "no model calls"),
        (CHAT[:1], "no model calls"),
        (json.dumps(CHAT[0]) + '\n{"role": "assis', "line 2"),
        (otlp(span(1, genai(1)), span(2, {}, 3), span(3, genai(3), 2)), "own ancestors"),
        ({"a": 1}, "none of these formats"),
        (otlp(*(span(n + 1, {}, n) for n in range(1200))), "nested too deeply"),
    ],
)
def test_a_file_without_calls_is_refused_with_its_cause(cli, save, log, cause):
    assert cause in " ".join(cli("import", save(log), status=1).stderr.split())


def test_a_log_that_mentions_interactions_is_no_cassette(cli, save):
    log = [{"role": "user", "content": 'Drug\ninteractions: list them as "interactions":'}, CHAT[3]]
    assert cli.json("import", save(log))["calls"] == 1


def test_a_long_log_encodes_each_message_once(monkeypatch):
    encoded, items = [], rebuild._items
    monkeypatch.setattr(rebuild, "_items", lambda w, said: encoded.extend(said) or items(w, said))
    traces = read_traces([CHAT[0], *CHAT[1:3] * 200, CHAT[3]])
    *_, last = rebuild.Rebuilt(traces, 1).recordings()
    assert len(json.loads(last.request.body)["messages"]) == len(encoded) == 401
    monkeypatch.setattr(rebuild, "_REQUESTS_LIMIT", 100_000)
    with pytest.raises(TapdeckError, match="Split the log"):
        rebuild.Rebuilt(traces, 1)


def _damaged(value):
    """Yield the value with each of its parts in turn replaced by something of another type."""
    yield from (None, 7, "x", [[]], {"a": None})
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        for part in _damaged(value[key]):
            changed = value.copy()
            changed[key] = part
            yield changed


@pytest.mark.parametrize("name", ["anthropic", "responses", "langchain", "langfuse", "langsmith"])
def test_a_misshapen_file_is_read_or_refused(name):
    read = 0
    for log in _damaged(STORIES[name]):
        try:
            read += bool(list(rebuild.Rebuilt(read_traces(log), 1).recordings()))
        except TapdeckError as error:
            assert "none of these formats" in str(error) or "has the role" in str(error)
    assert read


def test_diagnosing_a_tape_needs_none_of_the_readers():
    code = "import sys, tapdeck_inspector.cli.diagnose; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "diagnosing.loading" in loaded and "tapdeck_inspector.traces" not in loaded
