"""Turns a recorded call into a curl command for a POSIX shell.

Where the recording has no address that really answered, the command has a variable in its place,
as `${MOCK_URL:?…}`. Until that is set, the shell prints what it needs and sends nothing.
"""

import re
from shlex import quote
from urllib.parse import urlsplit

from msgspec import Struct

from tapdeck.records import Recording
from tapdeck.sources import describe, is_mock
from tapdeck.text import escape_controls
from tapdeck.wire import providers
from tapdeck.wire.http import header
from tapdeck_inspector.outgoing import (
    UNKNOWN_HOST,
    default_provider,
    key_prefix,
    outgoing,
    plain_url,
    with_parameter,
)

_LONGEST_ARGUMENT = 100_000
"""Linux limits one argument to 128 kB, so a longer body is piped in from the shell's `printf`."""
_SPECIAL_TO_PRINTF = re.compile(rb"[^ -~]|[%\\]|\A-")


class MissingAddress(Struct, frozen=True):
    """A shell variable that stands for an address, and what to set it to."""

    variable: str
    value: str
    takes_key: bool = False


def missing_address(recording: Recording) -> MissingAddress | None:
    """Return what the user must supply, if the call's own URL is not what answered it."""
    if describe(recording.source).replayed:
        return MissingAddress("REPLAY_URL", "the address of `tapdeck serve --replay TAPE`")
    if is_mock(recording):
        return MissingAddress("MOCK_URL", "the address of `tapdeck serve --upstream mock`")
    url = plain_url(recording.request.url)
    if url is None or urlsplit(url).hostname == UNKNOWN_HOST:
        return MissingAddress(
            "ORIGIN", "the scheme and host to call, which were not recorded", True
        )
    return None


def curl_command(recording: Recording, *, imported: bool = False) -> str:
    """Return a command that sends the request again, with a shell variable in place of the key."""
    sent = outgoing(recording.request)
    request = sent.request
    missing = missing_address(recording)
    known = None if missing else providers.at_host(urlsplit(request.url).hostname or "")
    variable = (known or default_provider(recording)).keys[0]
    if (imported or describe(recording.source).imported) and (known is None or known.rented):
        variable = "API_KEY"  # so that a file cannot direct the user's real key to its own host
    if recording.callee.tool and known is None:
        variable = "API_KEY"  # a tool has a key of its own, and must not get a model's
    key_headers = sent.key_headers if sent.had_key or not known else (known.header,)
    origin, rest, key_parameter = "", request.url, sent.key_parameter
    if missing:
        value = missing.value.replace("`", "")  # which the shell would run
        origin, rest = f'"${{{missing.variable}:?set it to {value}}}"', request.target
        if not missing.takes_key:
            key_headers, key_parameter = (), None
        elif describe(recording.source).rebuilt:  # a trace has no headers
            key_headers = (default_provider(recording).header,)
    url = origin + quote(rest)
    if key_parameter:
        url = f'{origin}{quote(with_parameter(rest, key_parameter))}"${variable}"'
    method = {"HEAD": "--head"}.get(request.method, f"-X {quote(request.method)}")
    lines = [f"curl -sS --no-buffer --globoff {method} {url}"]
    lines += (f'-H "{name}: {key_prefix(name)}${variable}"' for name in key_headers)
    lines += (
        "-H " + quote(f"{name}: {value}" if value else f"{name};")
        for name, value in request.headers
        if name.lower() != "accept-encoding"
    )
    if request.body and header(request.headers, "content-type") is None:
        lines.append("-H Content-Type:")  # otherwise curl labels the body as a form
    text = request.body.decode(errors="surrogateescape")
    if len(request.body) > _LONGEST_ARGUMENT or escape_controls(text) != text or "\t" in text:
        escaped = _SPECIAL_TO_PRINTF.sub(lambda byte: b"\\%03o" % byte[0][0], request.body)
        lines[0] = f"printf {quote(escaped.decode())} |\n{lines[0]}"
        lines.append("--data-binary @-")
    elif text:
        lines.append(f"--data-raw {quote(text)}")
    return " \\\n  ".join(lines)
