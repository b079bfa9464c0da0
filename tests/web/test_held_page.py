"""The page's routes for held calls."""

import json
from types import SimpleNamespace

import pytest

from tapdeck.options import CommandOptions
from tapdeck.server.settings import Settings
from tapdeck_inspector.session import build_server
from tests.support.browsing import in_background
from tests.support.cli import Cli, eventually
from tests.support.client import begin, chat, finish, send
from tests.support.upstream import Upstream

API = "/_tapdeck/api/"


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    db = tmp_path_factory.mktemp("held") / "tapdeck.db"
    with Upstream() as upstream:
        options = CommandOptions(db=db, port=0, upstream=[upstream.url])
        with in_background(build_server(Settings.load(options))) as server:
            yield SimpleNamespace(url=server.url)


def api(proxy, path, body=None, **headers):
    data, method = (b"", "GET") if body is None else (json.dumps(body).encode(), "POST")
    return send(
        proxy.url, API + path, data, {"Content-Type": b"application/json"} | headers, method
    )


def hold(proxy, text):
    """Return the connection and the id of a call that waits."""
    assert api(proxy, "faults", {"rule": "hold:times=1"}).status < 300
    connection = begin(proxy.url, body=chat(text))
    return connection, eventually(lambda: api(proxy, "held").json())[0]["id"]


def test_the_text_is_that_of_the_command_and_a_bad_edit_leaves_the_call_waiting(proxy):
    connection, id = hold(proxy, "Is it warm?")
    forms = api(proxy, f"ui/held/{id}").json()
    shown = Cli()("held", id, "--url", proxy.url).stdout
    assert forms["request"].endswith("=== 1 user ===\nIs it warm?\n")
    assert "=== 1 user ===\nIs it warm?\n" in shown
    edit = {"began": forms["began"], "form": "answer", "text": "=== says ===\nVery."}
    for wrong, status in ({"text": "Very."}, 400), ({"form": 1}, 400), ({"began": 1}, 404):
        assert api(proxy, f"ui/held/{id}", edit | wrong).status == status
    assert api(proxy, f"ui/held/{id}", edit, Origin=b"http://another.test").status == 403
    assert api(proxy, f"ui/held/{id}", edit).json() == {"id": id, "changed": True}
    assert finish(connection).json()["choices"][0]["message"]["content"] == "Very."
    assert api(proxy, f"ui/held/{id}").status == 404
