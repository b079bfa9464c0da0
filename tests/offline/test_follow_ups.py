"""URLs in response headers keep the client on the proxy, and on the upstream that answered."""

import io

import pytest
from google import genai

from tapdeck import Proxy
from tests.support.client import send
from tests.support.upstream import Upstream

UPLOAD = "/upload/v1beta/files?upload_id=u1"


@pytest.fixture
def other():
    """A server that no request may reach."""
    with Upstream() as other:
        yield other
    assert other.requests == []


def point(upstream, name, url):
    upstream.script = lambda peer: peer.reply(b"{}", 200, {name: url})


def follow(proxy, start, name):
    """Send a request, and then another to the URL in its answer's header, which is returned."""
    url = send(proxy.url, start).header(name.lower())
    assert url.startswith(f"{proxy.url}/")
    assert send(proxy.url, url.removeprefix(proxy.url), b"next").status == 200
    return url


def upload(base_url, host_only):
    config = {"mime_type": "text/plain"}
    if host_only:
        config["http_options"] = {"base_url": base_url}
    with genai.Client(api_key="x", http_options={"base_url": base_url}) as client:
        return client.files.upload(file=io.BytesIO(b"notes"), config=config).name


@pytest.mark.parametrize("host_only", [False, True])
def test_geminis_upload_is_recorded_and_replays_elsewhere(upstream, other, tmp_path, host_only):
    def files(peer):
        if "upload_id" in peer.request.target:
            peer.reply(b'{"file": {"name": "files/a"}}', 200, {"X-Goog-Upload-Status": "final"})
        else:
            peer.reply(b"", 200, {"X-Goog-Upload-URL": upstream.url + UPLOAD})

    upstream.script, tape = files, tmp_path / "a.tape"
    with Proxy([other.url, f"gemini={upstream.url}"]) as proxy:
        assert upload(f"{proxy.url}/gemini", host_only) == "files/a"
    proxy.export(tape)
    assert upstream.url + UPLOAD in tape.read_text()
    assert "_follow" not in tape.read_text()
    with Proxy("mock", replay=tape) as proxy:
        assert upload(f"{proxy.url}/t/again/gemini", host_only) == "files/a"
    assert (proxy.misses, proxy.calls) == ([], [])
    assert [request.body for request in upstream.requests[1:]] == [b"notes"]


def test_an_older_tape_whose_follow_up_went_to_the_default_route_still_replays(upstream, tmp_path):
    point(upstream, "X-Goog-Upload-URL", upstream.url + UPLOAD)
    with Proxy([upstream.url, f"gemini={upstream.url}"]) as proxy:
        send(proxy.url, "/gemini/start")
        send(proxy.url, UPLOAD, b"next")
    proxy.export(tmp_path / "a.tape")
    with Proxy("mock", replay=tmp_path / "a.tape") as proxy:
        follow(proxy, "/gemini/start", "X-Goog-Upload-URL")
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(
    ("name", "value", "arrives"),
    [
        ("Location", "UPSTREAM/base/a%2Fb?c=%7E", "/base/a%2Fb?c=%7E"),
        ("Location", "/anthropic/x", "/anthropic/x"),
        ("Location", "../../anthropic/x", "/anthropic/x"),
        ("Operation-Location", "UPSTREAM/operations/1", "/operations/1"),
        ("Azure-AsyncOperation", "UPSTREAM/_tapdeck/1", "/_tapdeck/1"),
        ("x-goog-upload-url", f"OTHER{UPLOAD}", f"/base{UPLOAD}"),
    ],
)
@pytest.mark.parametrize("route", ["v1", "gemini"])
def test_a_follow_up_reaches_the_upstream_that_answered(
    upstream, other, route, name, value, arrives
):
    point(upstream, name, value.replace("UPSTREAM", upstream.url).replace("OTHER", other.url))
    named = f"{'' if route == 'v1' else 'gemini='}{upstream.url}/base"
    with Proxy([other.url, f"anthropic={other.url}", named]) as proxy:
        follow(proxy, f"/{route}/start", name)
    assert [request.target for request in upstream.requests] == ["/base/start", arrives]


@pytest.mark.parametrize("value", ["UPSTREAM/base/next", "/base/next"])
def test_a_redirect_replays_without_its_upstream_and_keeps_its_tape(upstream, tmp_path, value):
    point(upstream, "Location", value.replace("UPSTREAM", upstream.url))
    with Proxy(["mock", f"mine={upstream.url}/base"]) as proxy:
        follow(proxy, "/mine/start", "Location")
    proxy.export(tmp_path / "a.tape")
    with Proxy(["mock", "mine=mock"], replay=tmp_path / "a.tape") as proxy:
        assert "/t/a%20b/" in follow(proxy, "/t/a%20b/mine/start", "Location")
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Location", "OTHER/signed"),
        ("Location", "sibling"),
        ("Location", "http://[broken"),
        ("Content-Location", "UPSTREAM/a"),
        ("Operation-Location", "urn:operation:1"),
    ],
)
def test_other_urls_are_left_alone_live_and_in_a_replay(upstream, other, tmp_path, name, value):
    value = value.replace("UPSTREAM", upstream.url).replace("OTHER", other.url)
    point(upstream, name, value)
    with Proxy(upstream.url) as proxy:
        assert send(proxy.url).header(name.lower()) == value
    proxy.export(tmp_path / "a.tape")
    with Proxy("mock", replay=tmp_path / "a.tape") as proxy:
        assert send(proxy.url).header(name.lower()) == value


def test_a_request_cannot_choose_a_host_by_the_prefix(proxy, upstream, other):
    host = f"127.0.0.1:{other.port}"
    assert send(proxy.url, f"/_follow/gemini/{host}/x").status == 200
    assert send(proxy.url, f"/_follow/gemini/127.0.0.1:{upstream.port}/@{host}/x").status == 200
    for target in (f"/_follow/{host}/{host}/x", "/_follow/gemini"):
        assert send(proxy.url, target).status == 400
    assert len(upstream.requests) == 2
