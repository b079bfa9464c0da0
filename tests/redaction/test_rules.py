"""What is taken for a secret and what is not, in each kind of body."""

import base64
import json
import re

import pytest

from tapdeck.files import replacing
from tapdeck.store import Store
from tapdeck.wire.http import Request, Response
from tapdeck.wire.redaction import LEFT_OUT, PLACEHOLDER, Redactor, credentials_in_command
from tapdeck_inspector.drill.commands import Secrets
from tests.support.client import chat
from tests.support.recordings import recorded
from tests.support.upstream import chat_body

TOKEN, FRESH = "t0k9aB7cD6eF5gH4iJ3", "n3w8zY7xW6vU5tS4rQ2"
KEY = f"sk-proj-{TOKEN}xyz"
PLAIN = Redactor((), ())


def with_patterns(*patterns):
    return Redactor((), tuple(map(re.compile, patterns)))


def redacted(body, redactor=PLAIN):
    return redactor.response(Response(200, "", (), body), answer=False).body


def frames(*values):
    return b"".join(json.dumps({"from": "server", **value}).encode() + b"\n" for value in values)


def stored(recording):
    with Store.in_memory() as store:
        return store.recording(*store.add("t", [recording]))


@pytest.mark.parametrize(
    "text",
    [
        'client = X(api_key="your-api-key-goes-here")',
        '{"api_key": "name-of-the-variable", "token": "a1b2c3d4e5f6a7b8c9"}',
        '{"assertion": "commit a1b2c3d4e5f6 is on main"}',
        '{"Authorization": "Bearer ${OPENAI_API_KEY_2}"}',
        "postgres://user:password@localhost/db https://h.test/?key=claude-sonnet-4-5",
        f"https://h.test/?page_token={TOKEN}&cache_key={TOKEN}",
        f"<key>CFBundleShortVersionString</key> {{'token': '{TOKEN}'}}",
        "curl -H 'Authorization: Bearer $OPENAI_API_KEY' -H 'x-api-key: your-api-key-goes-here'",
        "authorization: OAuth2AuthorizationCodeBearer,\n-apiKey: process.env.S3_KEY2ForUploads",
        f"X-Request-Id: {TOKEN}\nIdempotency-Key: {TOKEN}",
        "sorted(rows,\n    key=base64decoded_name_of)",
        f"iVBOR/AIza{TOKEN}xyz+AIza{TOKEN}xyz gAAAA-{KEY}_{KEY}",
    ],
)
def test_prose_and_code_in_a_conversation_stay(text):
    assert PLAIN.body(body := chat(text)) is body


@pytest.mark.parametrize(
    "body",
    [
        "grant_type=x&client_assertion=%s",
        '{"roleCredentials": {"sessionToken": "%s"}}',
        '{"token": "%s"}',
        '{"command": "curl -H \\"Authorization: Bearer %s\\" localhost"}',
        '{"output": "> GET / HTTP/2\\n> x-api-key:%s\\r\\n"}',
        '{"headers": {"Authorization": ["Bearer %s"]}}',
        "<Credentials><SessionToken>%s</SessionToken></Credentials>",
        '{"sts": "\\u003cSessionToken\\u003e%s\\u003c/SessionToken\\u003e"}',
        """{"error": "bad arguments: {'api_key': '%s'}"}""",
        '{"output": "HOME=/root\\nAWS_SESSION_TOKEN=%s\\n"}',
        '{"config": "{\\"PassWord\\": \\"%s\\"}"}',
        '{"url": "https://h.test/?to=https://me:%s@i.test/"}',
        '--b\r\nContent-Disposition: form-data; name="api_key"\r\n\r\n%s\r\n--b--\r\n',
    ],
)
def test_a_fresh_credential_is_redacted_to_the_same_text(body):
    old, new = (PLAIN.body((body % one).encode(), fields=True) for one in (TOKEN, FRESH))
    assert old == new == PLAIN.body(old, fields=True)


@pytest.mark.parametrize(
    "lead", ["\n-", "\n+", " _", "/v1/", "Bearer+", "\x1b[m", "\x1b[0;1m", "\x1b[5;208m", "\\x9c"]
)
def test_a_key_is_known_by_its_shape_after(lead):
    assert PLAIN.body(chat(lead + KEY)) == chat(lead + PLACEHOLDER)


@pytest.mark.parametrize(
    ("name", "value", "hunted"),
    [
        ("Cookie", "tz=America/Los_Angeles; session=abc12345", ["abc12345"]),
        ("Cookie", f"s={TOKEN}; last=2026-03-01", [TOKEN]),
        ("X-Routing-Key", TOKEN, []),
        ("X-Model-Key", "claude-sonnet-4-5", []),
        ("X-Gateway-Key", TOKEN, [TOKEN]),
        ("aUtHoRiZaTiOn", "Bearer not-random-but-long", ["not-random-but-long"]),
    ],
)
def test_only_credentials_are_hunted_in_bodies(name, value, hunted):
    redactor = Redactor.of(Request("GET", "/", "http://h.test/", ((name, value),), b""))
    assert redactor.secrets == hunted
    assert redactor.headers(((name, value),)) == ((name, PLACEHOLDER),)


def test_a_tools_token_is_hunted_in_the_error_that_quotes_it():
    request = chat("hi", mcp_servers=[{"authorization_token": TOKEN}])
    assert TOKEN not in repr(stored(recorded(request, [f"bad {TOKEN}".encode()], status=400)))


def test_frames_are_read_as_json_as_base64_and_as_a_stream():
    def sent(token, first, second):
        session = json.dumps({"session": {"authorization": token}})
        deltas = ({"text": json.dumps({"type": "d", "delta": one})} for one in (first, second))
        return frames(
            {"text": session}, {"base64": base64.b64encode(session.encode()).decode()}, *deltas
        )

    assert redacted(sent(TOKEN, KEY[:9], KEY[9:])) == sent(PLACEHOLDER, PLACEHOLDER, "")


def test_binary_data_with_a_secret_is_left_out_and_the_call_says_so():
    kept = stored(recorded(chunks=[b"\0\0\0\x20", f"{KEY}\0".encode()]))
    assert kept.response.body.startswith(LEFT_OUT) and "binary" in kept.error
    assert stored(recorded(chunks=[b"\0\1%41"])).response.body == b"\0\1%41"


def test_a_file_that_was_left_out_still_tells_uploads_apart():
    def upload(key, rest):
        return PLAIN.body(f"--b\r\nName: f\r\n\r\n\0{key}\0{rest}\r\n--b--\r\n".encode())

    assert upload(KEY, "a").startswith(b"--b\r\nName: f\r\n\r\n" + LEFT_OUT)
    assert upload(KEY, "a") == upload(f"{KEY}2", "a") != upload(KEY, "b")
    assert upload(KEY, "a") == upload(PLACEHOLDER, "a")  # as the first release stored it


@pytest.mark.parametrize(
    ("pattern", "before", "after"),
    [
        (r"^\d{4}$", '{"a":"1234","b":"x 1234","c":1234}', '{"a":"#","b":"x 1234","c":"#"}'),
        (r'(?<="pin":")\d+', '{"pin":"12","n":"12"}', '{"pin":"#","n":"12"}'),
        (r"\d{4}", r'{"a":"it\u2019s 2019"}', r'{"a":"it\u2019s #"}'),
        (r"[A-Z]{8}", '{"a":"ABCDEFGH #"}', '{"a":"# #"}'),
        (r"bob@h\.test", '{"a":"/?to=bob%40h.test&b"}', '{"a":"/?to=#&b"}'),
    ],
)
def test_what_a_pattern_matches(pattern, before, after):
    before, after = (text.replace("#", PLACEHOLDER).encode() for text in (before, after))
    assert with_patterns(pattern).body(before) == after


def test_an_escape_that_the_first_release_broke_is_read_as_redacted_text():
    assert json.loads(PLAIN.body(f'"it\\u{PLACEHOLDER}s"'.encode())) == f"it{PLACEHOLDER}s"


def test_a_pattern_leaves_embeddings_alone():
    vectors = [{"embedding": [0.1234] * 900}, {"embedding": "1234" * 900}]
    body = json.dumps({"data": vectors, "user": "1234"}).encode()
    assert json.loads(redacted(body, with_patterns("1234"))) == {
        "data": vectors,
        "user": PLACEHOLDER,
    }
    assert redacted(chat_body("1234"), with_patterns("1234")) == chat_body(PLACEHOLDER)


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", TOKEN],
        [f"--token={TOKEN}"],
        ["-H", f"Authorization: Bearer {TOKEN}"],
        ["sh", "-c", f"API_KEY='{TOKEN}' agent --no-auth question-number-1"],
        ["--url", f"https://me:{TOKEN}@h.test", "--sort-key", "created-2026-03-01"],
    ],
)
def test_the_credentials_among_a_commands_arguments(words):
    assert Redactor(credentials_in_command(["agent", *words]), ()).secrets == [TOKEN]
    assert Secrets({}, (), words).text(f"failed with {TOKEN}") == f"failed with {PLACEHOLDER}"


def test_the_draft_of_a_linked_file_is_beside_that_file(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (link := tmp_path / "a.tape").symlink_to(target := tmp_path / "elsewhere" / "b.tape")
    with replacing(link) as file:
        assert len(list(target.parent.iterdir())) == 1
        file.write(b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_file_that_is_replaced_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "a.tape").touch()
    path.chmod(mode)
    with replacing(path) as file:
        assert not any(one.stat().st_mode & 0o777 & ~mode for one in tmp_path.iterdir())
        file.write(b"new")
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (mode, b"new")
