"""The page's routes, its worker process and the `ui` command."""

import re
import signal
import subprocess
import sys
from urllib.parse import urlencode, urlsplit

import pytest

from tapdeck.errors import TapdeckError
from tapdeck_inspector.web import renderer
from tapdeck_inspector.web.renderer import Renderer
from tapdeck_inspector.web.serving import routes, serve_store
from tapdeck_inspector.web.site import Site
from tapdeck_inspector.web.worker import Worker
from tests.support.browsing import in_background
from tests.support.client import send
from tests.support.staging import Stage

TOKEN = {"Authorization": "Bearer sesame"}


def get(url, path, headers=()):
    return send(url, path, b"", headers, "GET")


def view(address, have=""):
    return f"/_tapdeck/api/ui/view?{urlencode({'at': address, 'have': have})}"


def record(db, tape="secret-plan"):
    stage = Stage()
    stage.agent().hears("Hello?").says("Hello.")
    stage.save(db, tape)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    db = tmp_path_factory.mktemp("web") / "tapdeck.db"
    record(db)
    with in_background(serve_store(db, token="sesame", allow_hosts=["deck.test"])) as url:
        yield url


def test_the_shell_and_its_assets_hold_no_data_and_carry_a_strict_policy(url):
    shell = get(url, "/_tapdeck/")
    assets = re.findall(r'(?:href|src)="(.*?)"', shell.body.decode())
    assert len(assets) == 6
    for got in (shell, *(get(url, f"/_tapdeck/{name}") for name in assets)):
        assert got.status == 200
        assert b"secret-plan" not in got.body
        policy = got.header("content-security-policy")
        assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
        assert policy.startswith("default-src 'none'")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (TOKEN, 200),
        (TOKEN | {"Host": "deck.test"}, 200),
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        (TOKEN | {"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_a_view_is_behind_the_rules_of_the_control_api(url, headers, status):
    got = get(url, view("/"), headers)
    assert (got.status, b"secret-plan" in got.body) == (status, status == 200)


@pytest.mark.parametrize(
    "header", [{"Host": "elsewhere.test"}, {"Origin": "http://elsewhere.test"}]
)
def test_no_route_answers_another_host_name_or_another_page(url, db, header):
    paths = ["/", *(route.path for route in routes(db))]
    assert {get(url, path, TOKEN | header).status for path in paths} == {403}


def test_a_store_alone_gives_its_token_in_the_address_and_has_no_rules_to_set(url):
    assert url.endswith("/_tapdeck/#token=sesame")
    assert b"No proxy is running" in get(url, view("/faults"), TOKEN).body


def test_a_view_that_has_not_changed_is_not_sent_again(url):
    first = get(url, view("/"), TOKEN)
    assert first.header("content-type").startswith("text/plain")
    assert get(url, view("/", first.header("x-version")), TOKEN).body == b""


@pytest.mark.parametrize("path", ["/", "/_tapdeck"])
def test_nearby_addresses_lead_to_the_page(url, path):
    assert get(url, path).header("location") == "/_tapdeck/"


@pytest.mark.parametrize(
    "failure",
    ["pass", "print('v1 100', 'half', sep='\\n')", "print('noise')", "input()"],
    ids=["dies", "dies while answering", "talks nonsense", "is stuck"],
)
async def test_a_worker_that_fails_is_reported_and_replaced(db, monkeypatch, failure):
    def worker(code):
        return [sys.executable, "-S", "-c", f"input(); {code}"]

    drawer = Renderer(db, proxied=False)
    drawer._command = worker(failure)
    with monkeypatch.context() as patch, pytest.raises(TapdeckError, match="page stopped"):
        patch.setattr(renderer, "_TIMEOUT_SECONDS", 0.1)
        await drawer.render("/", "")
    drawer._command = worker("print('v2 4', 'view', sep='\\n')")
    for _ in range(2):  # one that has ended quietly is replaced without a word
        assert await drawer.render("/", "") == ("v2", b"view")
        drawer._process.wait()
    drawer.close()


_DEAF_WORKER = "import os, time; input(); os.write(2, b'drawing\\n'); time.sleep(60)"
_STUCK_WORKER = """
import sys, time
from tapdeck_inspector.web import worker
worker.Worker.html = lambda *_: (print("drawing", file=sys.stderr, flush=True), time.sleep(60))
worker.main("unused.db", "0", "{}")
"""
_PROXY = """
import asyncio, pathlib, sys
from tapdeck_inspector.web.renderer import Renderer
renderer = Renderer(pathlib.Path(), proxied=True)
renderer._command = [sys.executable, "-c", sys.argv[1]]
async def serve():
    view = asyncio.create_task(renderer.render("/", ""))
    await asyncio.to_thread(sys.stdin.read)
asyncio.run(serve())
"""


@pytest.mark.parametrize(
    ("killed", "worker"), [(False, _DEAF_WORKER), (True, _STUCK_WORKER)], ids=["stopped", "killed"]
)
def test_a_view_in_progress_neither_holds_up_nor_outlives_its_proxy(killed, worker):
    command = [sys.executable, "-c", _PROXY, worker]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as proxy:
        assert proxy.stderr.readline().strip() == b"drawing"
        if killed:
            proxy.kill()
        # The worker shares this pipe, which therefore ends only when both have gone.
        assert proxy.communicate(timeout=20) == (None, b"")


async def test_a_worker_that_cannot_start_is_an_error_with_a_message(db, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(db.with_name("no-python")))
    with pytest.raises(TapdeckError, match="draws the page stopped"):
        await Renderer(db, proxied=False).render("/", "")


def test_a_store_that_is_made_or_pruned_later_is_seen(db, cli):
    worker = Worker(db, Site())
    assert b"No tapes yet" in worker.html("/")
    record(db)
    assert b"Hello?" in worker.html("/tape/secret-plan")
    cli("prune", "--tape", "secret-plan", "--yes")
    assert b"Hello?" not in worker.html("/tape/secret-plan")


def test_a_file_that_is_no_store_is_explained(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but long enough to be taken for one")
    assert b"as a store" in Worker(tmp_path / "notes.db", Site()).html("/")


def test_the_proxy_loads_no_templates_or_analysis_for_the_page():
    heavy = "jinja2", "tapdeck_inspector.analysis", "tapdeck_inspector.diagnosis"
    code = f"import sys, tapdeck_inspector.web.serving; print(sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_ui_serves_a_tape_file_and_leaves_the_store_alone(db, cli, tmp_path):
    other, file = tmp_path / "other.db", tmp_path / "run.tape"
    record(other, "from a file")
    cli("export", "--db", other, "--tape", "last", "-o", file)
    process = cli.start("ui", file, "--port", "0")
    process.stdout.readline()
    url = process.stdout.readline().strip()
    assert b"Hello?" in get(url, view(urlsplit(url).fragment)).body
    process.send_signal(getattr(signal, "SIGHUP", signal.SIGTERM))
    assert process.communicate(timeout=20) == ("", "")
    assert process.returncode == 0
    assert not db.exists()


def test_ui_names_a_tape_that_it_cannot_find(db, cli):
    record(db)
    assert "Did you mean 'secret-plan'" in cli("ui", "secret-plam", status=1).stderr
