"""A secret planted anywhere in any dialect, in any escaping and chunking, is in no file or log.

For a longer search, set PLANTED_ROUNDS to more than 1. Each round has a seed of its own.
"""

import json
import logging
import os
import random
import re
import sqlite3
from contextlib import closing
from itertools import pairwise
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from tapdeck.pipeline import Exchange, Tap
from tapdeck.records import Injection, Mark
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck.store.writer import Writer
from tapdeck.wire.apis import read_reply, write_error, write_reply, write_stream_error
from tapdeck.wire.codecs.aws_frames import frame_size
from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.codecs.packing import unpack
from tapdeck.wire.http import Ending
from tapdeck.wire.model import Message, Reply, ToolCall
from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.texts.frames import open_frame
from tapdeck_inspector.formats import WRITABLE
from tapdeck_inspector.formats.base import Selection
from tests.support.recordings import on_disk
from tests.wire.contract.samples import SAMPLES

ROUNDS = int(os.environ.get("PLANTED_ROUNDS", "1"))
CALLS_PER_SAMPLE, FLUSHES = 8, 6
EXPORTED = 12
"""One call in so many is on the tape that is exported, as some formats are slow to write."""
PATTERN = re.compile(r"PAT-[\w/+]+-\d\d\b")

# A secret's random part is made of these letters, which nothing else here is. So even a few of them
# in a row, in one fragment of a stream, are a leak.
LETTERS = "QZJXqzjx"
LETTERS_AS_ONE = bytes(chr(byte) in LETTERS for byte in range(256))
LEAK = re.compile(f"[{LETTERS}]{{5}}".encode())
KINDS = ["own", "shape", "pattern", "field", "parameter", "password", "xml", "repr", "header"]
LEADS = ["", " ", "is ", "キーは", "“", "\r", "\n", "🔑", "<key>", '"', "\t", "\\ ", "\x1b[32m"]


def plant(rng):
    """Return a text with a secret in it, the headers of its call, and whether --redact is needed."""
    core = "".join(rng.choices(LETTERS, k=26))
    kind = rng.choice(KINDS)
    secret = {"own": f"{core}/{core}+7", "shape": f"sk-proj-{core}7"}.get(kind, f"{core}7")
    text = {
        "pattern": f"PAT-{core}/{core}-77",
        "field": json.dumps({rng.choice(["API Key", "aCCess_ToKen", "X-Auth-Token"]): secret}),
        "parameter": f"https://h.test/p?a=1&{rng.choice(['key', 'SIG', 'api_key'])}={secret}&b",
        "xml": f"<SessionToken>{secret}</SessionToken>",
        "repr": repr({"api_key": secret}),
        "header": f"curl -H '{rng.choice(['Authorization: Bearer', 'x-api-key:'])} {secret}'",
        "password": f"https://me:{secret}@h.test/",
    }.get(kind, secret)
    text = f"{rng.choice(LEADS)}{text} end"
    for _ in range(rng.randrange(3)):
        text = escaped(json.dumps({"inner": text}, ensure_ascii=rng.random() < 0.5), rng)
    if rng.random() < 0.2:
        text = f"next={quote(text.replace(chr(92), ' '), safe='')}" if "inner" not in text else text
    name = rng.choice(["Authorization", "x-api-key", "X-gOOg-aPi-kEy"])
    return text, ((name, secret),) if kind == "own" else (), kind == "pattern"


def escaped(json_text, rng):
    """Write JSON as another encoder might: with `\\/`, and with `\\u` for some plain characters."""
    rate = rng.choice([0, 0, 0.1])

    def respell(match):
        if len(match[0]) == 1 and rng.random() < rate:
            return "\\/" if match[0] == "/" else f"\\u{ord(match[0]):04x}"
        return match[0]

    return re.sub(rf"\\u.{{4}}|\\.|[{LETTERS}/<>@&=]", respell, json_text)


def escaped_body(body, rng):
    if not frame_size(body):
        return escaped(body.decode(), rng).encode()
    return b"".join(with_data(one, escaped_body(one.data, rng)).raw for one in frame(body))


def answer_with(text, sample, request, rng):
    """Return the status and body of an answer that has the text in a place chosen at random."""
    dialect, place = sample.dialect, rng.choice(["text", "reasoning", "refusal", "call", "error"])
    if place == "error" or dialect.writer is None:
        if sample.stream and rng.random() < 0.5:
            return 200, write_stream_error(dialect, 500, text, framing=dialect.framing_for(request))
        return 401, write_error(dialect, 401, text)[1]
    said = {
        name: f"some {text if name == place else name}" for name in ("text", "reasoning", "call")
    }
    arguments = [json.dumps({"a": one}) for one in ("filler " * 12, said["call"])]
    calls = tuple(ToolCall(f"c{n}", "f", one) for n, one in enumerate(arguments))
    message = Message("assistant", said["text"], said["reasoning"], calls)
    reply = Reply(message, refusal=f" {text}" if place == "refusal" else "", response_id="r")
    events = write_reply(dialect, reply, stream=sample.stream, request=request)[1]
    return 200, b"".join(interleaved(events, rng))


def interleaved(events, rng):
    """Shuffle the events of the first two parallel tool calls, keeping each call's own order."""
    turns = [re.search(rb'"tool_calls":\[\{"index":([01])', event) for event in events]
    queues = {
        n: [e for e, t in zip(events, turns, strict=True) if t and t[1] == n] for n in (b"0", b"1")
    }
    order = [turn[1] for turn in turns if turn]
    rng.shuffle(order)
    return [queues[order.pop()].pop(0) if t else e for e, t in zip(events, turns, strict=True)]


def chunked(body, rng):
    if rng.random() < 0.5:
        return [event.raw for event in frame(body)]
    cuts = sorted({0, len(body), *(rng.randrange(len(body)) for _ in range(rng.randrange(60)))})
    return [body[start:end] for start, end in pairwise(cuts)]


def planted_call(sample, rng):
    """Return an exchange that has its headers, the chunks to come, the text, and if it has a PAT."""
    text, headers, needs_pattern = plant(rng)
    question = json.dumps(text)[1:-1] if rng.random() < 0.5 else "hello"
    request = sample.request(question=escaped(question, rng), headers=headers)
    status, body = answer_with(text, sample, request, rng)
    exchange = Exchange("planted" if rng.randrange(EXPORTED) else "exported", request, request.body)
    exchange.sent = Tap(status, "", (("X-Echo", text),), exchange.clock)
    if rng.random() < 0.2:
        exchange.injections.append(Injection(text, "error", 0, detail=text))
        exchange.forwarded = replace(
            request, body=sample.request(question=json.dumps(text)[1:-1]).body
        )
        exchange.original = Tap(status, "", (), exchange.clock, [(exchange.clock, body)])
        exchange.error = text
    return exchange, chunked(escaped_body(body, rng), rng), text, needs_pattern


def everything_kept(folder, path):
    """Return every file's bytes, each export, and the text that each stored response spells."""
    kept = [on_disk(folder)]
    with Store.open(path) as store:
        selection = Selection(store, store.calls(Filter(tape="exported")), content=True)
        for name, format in WRITABLE.items():
            one_at_a_time = [replace(selection, calls=[call]) for call in selection.calls]
            for part in one_at_a_time if name == "curl" else [selection]:
                kept += format.write(part)
        kept += [repr(recording.reply()).encode() for recording in store.recordings(Filter())]
    return b"".join(kept)


def assert_no_leak(data):
    # Compressed bytes and base64 have such runs by chance, so only a long one counts in them.
    leak = data.translate(LETTERS_AS_ONE).find(b"\1" * 12)
    assert leak < 0, data[max(leak - 200, 0) : leak + 60]


def stored_bodies(path):
    with closing(sqlite3.connect(path)) as db:
        parts = db.execute("select call_id, original, body from responses order by 1, 2, part")
        bodies = {}
        for call, original, body in parts:
            bodies[call, original] = bodies.get((call, original), b"") + unpack(body)
    return {key: opened(body) for key, body in bodies.items()}


def opened(body):
    """Return the texts in binary frames, where base64 would hide a leak or make one up."""
    if not frame_size(body):
        return body
    return b"\n".join(text for one in frame(body) for text in open_frame(one.raw)[0])


@pytest.mark.parametrize("patterns", [(), (PATTERN,)], ids=["built in", "with --redact"])
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_planted_secret_is_nowhere(tmp_path, caplog, seed, patterns):
    caplog.set_level(logging.DEBUG)
    rng, path = random.Random(f"{seed} {len(patterns)}"), tmp_path / "planted.db"
    calls = [planted_call(sample, rng) for sample in SAMPLES * CALLS_PER_SAMPLE]
    calls = [call[:3] for call in calls if patterns or not call[3]]
    with closing(Writer(path, Label("planted"), redact=patterns)) as writer:
        for exchange, _, text in calls:
            writer.record(exchange)
            if (
                not exchange.request.headers
            ):  # a mark belongs to no call, so it has no key of its own
                writer.mark(exchange.tape, Mark(0, text, {"state": [text]}))
        for step in range(1, FLUSHES + 1):
            for exchange, chunks, _ in calls:
                arrived = exchange.sent.chunks
                count = (
                    len(chunks)
                    if step == FLUSHES
                    else rng.randint(0, len(chunks) * step // FLUSHES)
                )
                arrived += [(exchange.clock, chunk) for chunk in chunks[len(arrived) : count]]
            writer.flush()
            in_flight = stored_bodies(path)
            assert not [body for body in in_flight.values() if LEAK.search(body)]
        assert PLACEHOLDER.encode() in b"".join(in_flight.values())
        assert_no_leak(everything_kept(tmp_path, path))
        for exchange, _, _ in calls:
            exchange.end(Ending.COMPLETE)
        writer.flush()
        assert_no_leak(everything_kept(tmp_path, path))
    assert writer.lost == 0
    assert not [body for body in stored_bodies(path).values() if LEAK.search(body)]
    assert_no_leak(on_disk(tmp_path) + caplog.text.encode())

    with Store.open(path) as store:
        stored = list(store.recordings(Filter()))
    for (exchange, chunks, _), recording in zip(calls, stored, strict=True):
        sent = read_reply(exchange.dialect, exchange.sent.status, b"".join(chunks))
        reply, response = recording.reply(), recording.response
        assert (reply.finished, reply.malformed) == (sent.finished, sent.malformed)
        assert all(isinstance(call.parsed, dict) for call in reply.message.tool_calls)
        assert len(response.timing) == len(chunks)
        assert b"".join(chunk for _, chunk in response.chunks()) == response.body
