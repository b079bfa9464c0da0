"""Turns a recorded call into a curl command for a POSIX shell."""

import re
from shlex import quote
from urllib.parse import urlsplit

from tapdeck.records import Recording
from tapdeck.sources import describe
from tapdeck.text import escape_controls
from tapdeck.wire import providers
from tapdeck.wire.http import header
from tapdeck_inspector.outgoing import default_provider, key_prefix, outgoing, with_parameter

_LONGEST_ARGUMENT = 100_000
"""Linux limits one argument to 128 kB, so a longer body is piped in from the shell's `printf`."""
_SPECIAL_TO_PRINTF = re.compile(rb"[^ -~]|[%\\]|\A-")


def curl_command(recording: Recording, *, imported: bool = False) -> str:
    """Return a command that sends the request again, with a shell variable in place of the key."""
    sent = outgoing(recording.request)
    request = sent.request
    known = providers.at_host(urlsplit(request.url).hostname or "")
    variable = (known or default_provider(recording)).keys[0]
    if (imported or describe(recording.source).imported) and (known is None or known.rented):
        variable = "API_KEY"  # so that a file cannot direct the user's real key to its own host
    if recording.callee.tool and known is None:
        variable = "API_KEY"  # a tool has a key of its own, and must not get a model's
    url = quote(request.url)
    if sent.key_parameter:
        url = f'{quote(with_parameter(request.url, sent.key_parameter))}"${variable}"'
    key_headers = sent.key_headers if sent.had_key or not known else (known.header,)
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
