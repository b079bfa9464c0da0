"""Recordings made by hand, for tests that need a store and no traffic."""

import sqlite3
import subprocess
from contextlib import closing

from tapdeck.records import Recording
from tapdeck.wire.codecs.packing import unpack
from tapdeck.wire.http import Ending, Request, Response
from tests.support.client import CHAT, chat
from tests.support.upstream import chat_body

START = 1_767_225_600.0


def recorded(request=None, chunks=None, *, status=200, target=CHAT, headers=(), **fields):
    chunks = [chat_body()] if chunks is None else chunks
    timing = tuple((1000 * (n + 2), len(chunk)) for n, chunk in enumerate(chunks))
    body = chat() if request is None else request
    values = {
        "started_at": START,
        "source": "upstream",
        "request": Request("POST", target, f"http://127.0.0.1:9{target}", tuple(headers), body),
        "response": Response(status, "OK", (("X-Id", "1"),), b"".join(chunks), 1000, timing),
        "ending": Ending.COMPLETE,
        "duration_us": 1000 * (len(chunks) + 2),
    }
    return Recording(**{**values, **fields})


def conversation(turns, say=lambda n: f"question {n}", **fields):
    texts = []
    for n in range(turns):
        texts.append(say(n))
        yield recorded(chat(*texts, **fields), [chat_body(f"answer {n}")], started_at=START + n)
        texts.append(f"answer {n}")


def on_disk(folder):
    """Every byte under a folder, with the store's compressed blobs opened as well."""
    # In another process: closing a file here would release the locks that SQLite holds on it.
    files = [path for path in folder.rglob("*") if path.is_file()]
    found = [subprocess.run(["cat", *files], capture_output=True).stdout]
    for path in folder.rglob("*.db"):
        with closing(sqlite3.connect(path)) as db:
            blobs = db.execute("select data from pieces union all select body from responses")
            found += (unpack(blob) for (blob,) in blobs)
    return b"\n".join(found)
