"""A proxy that has run out of file descriptors says so, and accounts for every call that it cuts."""

import errno
import os
import socket
import sys
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from tapdeck.store import ingest
from tests.support.cli import eventually
from tests.support.client import send

LIMIT = 64


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
def test_calls_cut_at_the_limit_are_recorded_or_counted(cli, upstream):
    import resource

    proxy = cli.serve(
        *("--upstream", upstream.url, "--quiet"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, LIMIT)),
    )

    def ask(connection, request):
        with suppress(ConnectionError):
            connection.sendall(request + b" HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return connection.recv(10_000)
        return b""

    with ExitStack() as stack:
        address = "127.0.0.1", urlsplit(proxy.url).port
        held, cut = [], 0
        for _ in range(LIMIT):
            connection = stack.enter_context(socket.create_connection(address, timeout=20))
            if ask(connection, b"GET /_tapdeck/api/health"):
                held.append(connection)
            else:
                cut += 1
        assert b" 502 " in ask(held[0], b"GET /v1/models")
    eventually(lambda: cli.json("calls"))
    assert send(proxy.url).status == 200
    proxy.terminate()
    assert "".join(proxy.communicate()).count("turned away: tapdeck has run out of file") == 1
    refused, answered = cli.json("calls")
    assert "ulimit -n" in refused["error"] and answered["outcome"] == "ok"
    assert cli.json("tapes")[0]["lost"] == cut > 0


def test_a_call_waits_until_the_writer_has_a_descriptor_again(proxy, monkeypatch, caplog):
    def cannot_import(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "has_messages", cannot_import)
        assert send(proxy.url).status == 200
        eventually(lambda: "ulimit -n" in caplog.text)
    assert [turn.call.outcome for turn in proxy.calls] == ["ok"]
