"""Recordings and HAR files made by hand, for tests of importing, exporting and resending."""

import json

from tapdeck.records import Recording
from tapdeck.store import Filter, Store
from tapdeck.wire.http import Ending, Request, Response
from tests.support.client import CHAT, chat
from tests.support.upstream import chat_body

KEY = "sk-planted-0123456789abcdefghij"
JSON = (("Content-Type", "application/json"),)
BEARER = (*JSON, ("Authorization", f"Bearer {KEY}"))
NOWHERE = "http://127.0.0.1:9"


def recording(origin=NOWHERE, target=CHAT, body=None, headers=BEARER, answer=None, **fields):
    answer = chat_body() if answer is None else answer
    request = Request("POST", target, origin + target, headers, chat() if body is None else body)
    response = Response(fields.pop("status", 200), "OK", JSON, answer, 1000, ((2000, len(answer)),))
    usual = {"started_at": 1_790_000_000.5, "source": "upstream", "ending": Ending.COMPLETE}
    return Recording(
        **{"request": request, "response": response, "duration_us": 2000, **usual, **fields}
    )


def save(db, *recordings, tape="run"):
    with Store.open(db, write=True) as store:
        return store.add(tape, recordings)


def stored(db, tape="last"):
    with Store.open(db) as store:
        return list(store.recordings(Filter(tape=store.tape(tape).name)))


def har_entry(url=NOWHERE + CHAT, body=None, headers=BEARER, **response):
    return {
        "startedDateTime": "2026-03-01T09:00:00.250Z",
        "time": 120.5,
        "timings": {"wait": 100, "receive": 20.5},
        "request": {
            "method": "POST",
            "url": url,
            "headers": har_headers(headers),
            "postData": {"text": (chat() if body is None else body).decode()},
        },
        "response": {
            "status": 200,
            "headers": har_headers(JSON),
            "content": {"text": chat_body().decode()},
            **response,
        },
    }


def har_headers(pairs):
    return [{"name": name, "value": value} for name, value in pairs]


def write_har(path, *entries):
    path.write_text(json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=1))
    return path
