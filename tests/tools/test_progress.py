"""A result does not arrive in one read with its progress, which the TypeScript SDK would drop."""

import os
import socket
import sys
import time

import pytest

from tapdeck import Proxy
from tapdeck.tools.pipes import wait_until_read
from tests.support.cli import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is unread")


def test_a_result_waits_until_the_client_has_read_the_progress(shop, db):
    with Proxy("mock", db=db) as proxy:
        client = shop.start().shake_hands()
        client.send("tools/call", 1, name="slow", _meta={"progressToken": "p"})
        eventually(lambda: any(t.call.tool and t.call.outcome == "ok" for t in proxy.calls))
        assert b'"result"' not in client.process.stdout.read1()
        assert '"result"' in client.close()[1]


def socket_pair():
    return [end.detach() for end in socket.socketpair()]


@pytest.mark.parametrize("connect", [os.pipe, socket_pair])
def test_the_wait_ends_with_the_read(connect, monkeypatch):
    reader, writer = connect()
    os.write(writer, b"abc")
    read = []
    monkeypatch.setattr(time, "sleep", lambda _: read.append(os.read(reader, 1)))
    wait_until_read(writer, 0)
    assert read == []
    wait_until_read(writer, 20)
    assert read == [b"a", b"b", b"c"]
    os.close(reader)
    os.close(writer)
