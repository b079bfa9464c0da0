"""Traces, as a loopback collector decodes them from the real protobuf."""

import gzip
import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tapdeck import Proxy
from tapdeck.store import Filter, Store
from tapdeck_inspector.otel import LiveExporter, live
from tests.support.captures import JSON, recording, save
from tests.support.cli import eventually
from tests.support.client import chat, send
from tests.support.shop_run import shop
from tests.support.staging import EPOCH, MAIN_DIALECTS, Stage
from tests.support.upstream import Upstream

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CLIENT, ERROR = 3, 2


def value_of(value):
    kind = value.WhichOneof("value")
    return (
        list(map(value_of, value.array_value.values))
        if kind == "array_value"
        else getattr(value, kind)
    )


class Collector(Upstream):
    def __init__(self):
        super().__init__()
        self.script = lambda peer: peer.reply(b"", headers={})

    def take(self):
        """The spans so far, in order of start, which are then forgotten."""
        spans, self.requests = self.spans(), []
        return spans

    def spans(self):
        return sorted(self._decoded(), key=lambda span: (span.start, -span.end))

    def _decoded(self):
        for request in self.requests:
            body = (
                gzip.decompress(request.body)
                if request.header("content-encoding")
                else request.body
            )
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                resource = {one.key: value_of(one.value) for one in group.resource.attributes}
                for span in group.scope_spans[0].spans:
                    yield SimpleNamespace(
                        name=span.name,
                        kind=span.kind,
                        trace=span.trace_id.hex(),
                        id=span.span_id.hex(),
                        parent=span.parent_span_id.hex(),
                        start=span.start_time_unix_nano / 1e9 - EPOCH,
                        end=span.end_time_unix_nano / 1e9 - EPOCH,
                        status=span.status.code,
                        links=[link.span_id.hex() for link in span.links],
                        says={one.key: value_of(one.value) for one in span.attributes},
                        service=resource["service.name"],
                    )


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def exported(cli, collector):
    def export(*args, **environ):
        cli("export", "--otlp", collector.url, *args, env=environ)
        return collector.take()

    return export


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(live, "_POLL_SECONDS", 0.005)


def weather_run(db, dialect="openai-chat"):
    stage = Stage(dialect)
    agent = stage.agent("secret rules", ["weather"]).hears("secret question")
    agent.fails(429, "secret complaint").calls(weather={"city": "secret city"})
    agent.gets("secret result", after=2).says("secret answer")
    stage.save(db, "run")


def calls_in(db):
    with Store.open(db) as store:
        return store.calls(Filter())


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_a_conversation_is_one_trace_of_model_and_tool_spans(db, exported, dialect):
    weather_run(db, dialect)
    root, refused, asking, tool, answering = spans = exported()

    chat = "generate_content gpt-test" if dialect == "gemini" else "chat gpt-test"
    assert [(span.name, span.start, span.end) for span in spans] == [
        ("invoke_agent", 0, 5),
        (chat, 0, 1),
        (chat, 1, 2),
        ("execute_tool weather", 2, 4),
        (chat, 4, 5),
    ]
    assert {(span.trace, span.parent) for span in spans[1:]} == {(root.trace, root.id)}
    assert (root.parent, root.status, root.service) == ("", 0, "tapdeck")
    assert (refused.status, refused.says["error.type"]) == (ERROR, "429")
    assert (asking.kind, asking.says["http.request.resend_count"]) == (CLIENT, 1)
    assert tool.says["gen_ai.tool.name"] == "weather"
    assert answering.says["gen_ai.usage.input_tokens"] == 300
    assert answering.says["gen_ai.provider.name"].endswith(dialect.partition("-")[0])
    assert "gen_ai.usage.input_tokens" not in refused.says


def test_content_is_sent_only_when_asked_for(cli, db, collector, exported):
    weather_run(db)
    cli("export", "--otlp", collector.url)
    assert b"secret" not in collector.requests.pop().body

    *_, tool, last = exported("--otlp-content")
    assert json.loads(tool.says["gen_ai.tool.call.arguments"]) == {"city": "secret city"}
    assert json.loads(tool.says["gen_ai.tool.call.result"]) == {"result": "secret result"}
    assert "secret rules" in last.says["gen_ai.system_instructions"]
    asked = json.loads(last.says["gen_ai.input.messages"])
    assert [one["parts"][0]["type"] for one in asked] == ["text", "tool_call", "tool_call_response"]
    assert json.loads(last.says["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "text", "content": "secret answer"}
    ]


def test_request_settings_are_read_in_any_dialect_and_odd_values_left_out(db, exported):
    config = {"temperature": 1, "topK": 40, "maxOutputTokens": 9, "stopSequences": ["x"]}
    body = {"contents": [], "generationConfig": config | {"seed": 2**70, "topP": "high"}}
    target = "/v1beta/models/g:generateContent"
    save(
        db,
        recording("https://generativelanguage.googleapis.com", target, json.dumps(body).encode()),
    )
    (span,) = exported()
    settings = {
        k.rpartition(".")[2]: v for k, v in span.says.items() if k.startswith("gen_ai.request")
    }
    assert settings == {
        "model": "g",
        "temperature": 1.0,
        "top_k": 40,
        "max_tokens": 9,
        "stop_sequences": ["x"],
    }
    assert (span.says["gen_ai.provider.name"], span.says["server.port"]) == ("gcp.gemini", 443)


def test_an_agent_used_as_a_tool_has_its_own_trace_linked_to_that_tool(db, exported):
    stage = Stage()
    task = "Find the three best cafes in Oslo."
    boss = stage.agent("Delegate.").hears("Plan my day.").calls(researcher={"input": task})
    stage.wait(0.1)
    stage.agent("Research.").hears(task).says("Here they are.")
    boss.gets("Here they are.").calls(book={})
    stage.save(db, "run")
    spans = {span.name: span for span in exported()}
    helper, tool = spans["invoke_agent researcher"], spans["execute_tool researcher"]
    assert (helper.links, helper.trace == tool.trace) == ([tool.id], False)
    assert spans["execute_tool book"].says["tapdeck.tool.answered"] is False


@pytest.mark.parametrize(("flags", "count"), [("01", 1), ("00", 0)])
def test_an_incoming_traceparent_is_continued_and_its_sampling_kept(db, exported, flags, count):
    save(db, recording(headers=(*JSON, ("Traceparent", f"00-{TRACE}-{SPAN}-{flags}"))))
    assert [(span.trace, span.parent) for span in exported()] == [(TRACE, SPAN)] * count


def test_the_standard_settings_apply(cli, db, collector):
    weather_run(db)
    environ = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/otlp/",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "support-bot",
    }
    assert "Sent 5 spans" in cli("export", "--format", "otlp", env=environ).stderr
    (request,) = collector.requests
    assert (request.target, request.header("x-team")) == ("/otlp/v1/traces", "blue")
    assert {span.service for span in collector.take()} == {"support-bot"}


def test_a_sampler_keeps_or_drops_whole_conversations(db, exported):
    save(db, *(recording(body=chat(f"task {n}")) for n in range(30)))
    spans = exported(OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0.5")
    roots = {span.id for span in spans if not span.parent}
    assert 0 < len(roots) < 30
    assert {span.parent for span in spans if span.parent} == roots


def test_a_file_holds_the_same_spans_as_otlp_json(cli, db, exported, tmp_path):
    weather_run(db)
    cli("export", "-o", tmp_path / "run.otlp")
    written = json.loads((tmp_path / "run.otlp").read_text())
    spans = written["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert {(one["traceId"], one["spanId"], one["kind"]) for one in spans} == {
        (span.trace, span.id, span.kind) for span in exported()
    }


def test_a_collector_that_refuses_fails_the_export_with_the_cause(cli, db, collector):
    weather_run(db)
    collector.script = lambda peer: peer.reply(b"", 403)
    assert "403" in cli("export", "--otlp", collector.url, status=1).stderr
    assert "http://" in cli("export", "--otlp", "localhost:4318", status=2).stderr


def rejecting(count, message="", *, as_json=False):
    """A collector's script that answers with a partial success."""
    if as_json:
        partial = {"rejectedSpans": str(count), "errorMessage": message, "newField": 1}
        body, kind = json.dumps({"partialSuccess": partial}).encode(), "json; charset=utf-8"
    else:
        partial = {"rejected_spans": count, "error_message": message}
        body = ExportTraceServiceResponse(partial_success=partial).SerializeToString()
        kind = "x-protobuf"
    return lambda peer: peer.reply(body, headers={"Content-Type": f"application/{kind}"})


@pytest.mark.parametrize("as_json", [False, True])
def test_rejected_spans_are_not_sent_and_the_reason_stays_text(cli, db, collector, as_json):
    weather_run(db)
    collector.script = rejecting(2, "too\x1b[2J\nold" + "!" * 999, as_json=as_json)
    errors = cli("export", "--otlp", collector.url, status=1).stderr
    assert "rejected 2 of 5 spans (too\ufffd[2J old!" in errors
    assert ("Sent" in errors, len(errors) < 400, len(collector.requests)) == (False, True, 1)


def test_batches_after_a_rejection_still_go(cli, db, collector, monkeypatch):
    monkeypatch.setattr("tapdeck_inspector.otel.collector._BATCH_SPANS", 2)
    weather_run(db)
    scripts = iter([rejecting(99), rejecting(-1), rejecting(0)])
    collector.script = lambda peer: next(scripts)(peer)
    errors = cli("export", "--otlp", collector.url, status=1).stderr
    assert "rejected 2 of 5 spans (no reason given)" in errors


def test_a_warning_without_a_rejection_is_shown_and_is_no_failure(cli, db, collector):
    weather_run(db)
    collector.script = rejecting(0, "old schema")
    errors = cli("export", "--otlp", collector.url).stderr
    assert "with a warning (old schema)" in errors
    assert "Sent 5 spans" in errors


@pytest.mark.parametrize("kind", ["text/plain", "application/json"])
@pytest.mark.parametrize("body", [b"OK", b"", b"[]", b"null", b"\xff"])
def test_an_answer_that_is_not_otlp_counts_by_its_status(cli, db, collector, kind, body):
    weather_run(db)
    collector.script = lambda peer: peer.reply(body, headers={"Content-Type": kind})
    assert "Sent 5 spans" in cli("export", "--otlp", collector.url).stderr


def test_live_rejections_are_reported_at_once_and_in_total(db, collector, hurried, caplog):
    weather_run(db)
    collector.script = rejecting(1, "over quota")
    first, *others = calls_in(db)
    with LiveExporter(db, collector.url) as exporter:
        exporter.finished([first])
        eventually(lambda: "rejected 1 of 1 span (over quota)" in caplog.text)
        exporter.finished(others)
    assert f"rejected {len(collector.requests)} of 5 spans" in caplog.text
    assert "not every trace reached" in caplog.text


@pytest.mark.parametrize("path", ["", "/ingest/", "/v1/traces/", "/in?team=blue"])
def test_a_traces_endpoint_is_used_as_it_is(cli, db, collector, path):
    weather_run(db)
    environ = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url + path}
    cli("export", "--format", "otlp", env=environ)
    assert [request.target for request in collector.requests] == [path or "/"]


def signed_session():
    session = requests.Session()
    session.headers["x-signed"] = "yes"
    return session


def test_a_credential_provider_supplies_the_session(cli, db, collector, tmp_path, monkeypatch):
    weather_run(db)
    export = "export", "--otlp", collector.url
    environ = {"OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "signer"}
    assert "'signer' is not installed" in cli(*export, env=environ, status=2).stderr
    (package := tmp_path / "signer-1.dist-info").mkdir()
    (package / "entry_points.txt").write_text(
        f"[opentelemetry_otlp_credential_provider]\nsigner = {__name__}:signed_session"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cli(*export, env=environ)
    assert collector.requests[0].header("x-signed") == "yes"


def test_live_spans_come_as_calls_end_and_add_up_to_the_later_export(
    db, collector, exported, hurried
):
    weather_run(db)
    with LiveExporter(db, collector.url) as exporter:
        for call, total in zip(calls_in(db), (1, 2, 4), strict=True):
            exporter.finished([call])
            eventually(lambda total=total: len(collector.spans()) == total)
    assert collector.take() == exported()


def test_recorded_tools_have_true_spans_live_and_in_an_export(db, collector, exported):
    shop().save(db, "run")
    with LiveExporter(db, collector.url) as exporter:
        exporter.finished(calls_in(db))
    sent, spans = collector.take(), exported()
    assert {span.id: span for span in sent} == {span.id: span for span in spans}
    assert len(sent) == len(spans) == 8
    names = {span.id: span.name for span in spans}
    assert [
        (
            span.name,
            names.get(span.parent),
            round(span.end - span.start, 2),
            span.says.get("error.type"),
        )
        for span in spans
        if "gen_ai.tool.name" in span.says
    ] == [
        ("execute_tool refund", "invoke_agent", 3, None),
        ("tools/call refund", "execute_tool refund", 1, "tool_error"),
        ("execute_tool stock", "invoke_agent", 0.05, None),
        ("tools/call refund", "execute_tool refund", 2, None),
        ("execute_tool api", None, 0.05, "507"),
    ]
    assert not any(word in str(spans) for word in ("teapot", "bank is busy", "refunded"))


def test_a_quiet_conversation_gets_its_root_once_even_if_it_resumes(
    db, collector, hurried, monkeypatch
):
    monkeypatch.setattr(live, "QUIET", 0)
    stage = Stage()
    stage.agent().hears("Hi").says("Hello").hears("More").says("Yes")
    stage.save(db, "run")
    first, second = calls_in(db)
    with LiveExporter(db, collector.url) as exporter:
        exporter.finished([first])
        eventually(lambda: len(collector.spans()) == 2)
        exporter.finished([second])
    assert sorted(span.name for span in collector.spans()) == ["chat gpt-test"] * 2 + [
        "invoke_agent"
    ]
    assert len({span.trace for span in collector.spans()}) == 1


def test_a_stuck_collector_holds_up_neither_calls_nor_the_exit(
    db, collector, hurried, monkeypatch, caplog
):
    monkeypatch.setattr(live, "EXIT_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(live, "QUEUE_LIMIT", 3)
    reached, released = threading.Event(), threading.Event()
    collector.script = lambda peer: (reached.set(), released.wait(60), peer.reply(b"", 400))
    with LiveExporter(db, collector.url) as exporter, Proxy("mock", db=db) as proxy:
        send(proxy.url)
        exporter.finished([proxy.calls[0].call])
        assert reached.wait(20)
        assert [send(proxy.url).status for _ in range(5)] == [200] * 5
        exporter.finished([turn.call for turn in proxy.calls])
    released.set()
    assert (len(collector.requests), len(calls_in(db))) == (1, 6)
    assert "tapdeck export TAPE --otlp URL" in caplog.text


def test_sending_goes_on_after_a_collector_recovers_with_one_warning(
    db, collector, hurried, caplog
):
    weather_run(db)
    statuses = iter([400, 400])
    collector.script = lambda peer: peer.reply(b"", next(statuses, 200))
    with LiveExporter(db, collector.url) as exporter:
        for count, call in enumerate(calls_in(db), 1):
            exporter.finished([call])
            eventually(lambda count=count: len(collector.requests) == count)
    assert "invoke_agent" in [span.name for span in collector.spans()]
    assert caplog.text.count("did not take the traces") == 1


def test_a_bug_in_tracing_is_logged_with_its_frames_and_not_its_message(
    db, collector, monkeypatch, caplog
):
    def broken(turns):
        raise KeyError(turns[0].prompt.instructions)

    weather_run(db)
    monkeypatch.setattr(live, "_with_context", lambda store, calls: broken(store.turns()))
    with LiveExporter(db, collector.url) as exporter:
        exporter.finished(calls_in(db))
    assert "in broken" in caplog.text
    assert "secret rules" not in caplog.text


def test_run_sends_its_traces_before_it_exits(cli, collector):
    url = "os.environ['OPENAI_BASE_URL'] + '/chat/completions'"
    post = f"import os, urllib.request; urllib.request.urlopen({url}, {chat()!r}).read()"
    cli.process(
        "run", "--upstream", "mock", "--otlp", collector.url, "--", sys.executable, "-c", post
    )
    spans = {span.name: span for span in collector.spans()}
    assert spans["chat m"].parent == spans["invoke_agent"].id
    assert spans["chat m"].says["tapdeck.source"] == "mock"


WITHOUT_EXTRAS = """
import sys
sys.modules["opentelemetry"] = sys.modules["mitmproxy"] = None
from click.testing import CliRunner
from tapdeck_inspector.cli import main
for format in ("otlp", "mitm", "har"):
    result = CliRunner().invoke(main, ["export", "--format", format], catch_exceptions=False)
    print(result.exit_code, result.stderr.strip())
"""


def test_without_an_extra_the_error_says_how_to_install_it(db):
    weather_run(db)
    otlp, mitm, har = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_EXTRAS], text=True
    ).splitlines()
    assert otlp.endswith("[otel]'") and "pip install" in otlp
    assert mitm.endswith("[mitm]'") and "pip install" in mitm
    assert har.strip() == "0"
