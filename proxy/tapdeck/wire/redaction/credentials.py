"""What counts as a credential: by the name that it is sent under, and by how its value looks."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

from tapdeck.wire.http import Request

PLACEHOLDER = "[REDACTED:tapdeck]"
"""In a replay it stands for any text, so it must be something that no agent writes itself."""
URL_PLACEHOLDER = "REDACTED"
"""For a URL's user and password, where brackets would be read as an IPv6 address."""

USER_INFO = re.compile(r"(?<=://)[^/?#\s]+(?=@)")
PARAMETER = re.compile(r"(?<=[?&#])([^=&#?\s]+)=([^&#\s]*)")

_SECRET_NAME = re.compile(
    r"\b(?:auth|authorization|jwt|passw(?:or)?d|secret|api ?key)\b"
    r"|(?:\b(?:assertion|authentication|cookie|credentials?|sig|signature|vk)|key|token|secret)"
    r"(?: \d+)?$"
)
_PUBLIC_NAME = re.compile(r"idempotency|websocket|page ?token|access control|rate ?limit")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])")

# These three are matched against a name's letters alone, in lower case.
_ISSUED = re.compile(
    r"(?:(?:api|access|private|secret|subscription)key|secret|authorization|assertion|codeverifier"
    r"|(?:access|actor|api|auth|authorization|bearer|id|refresh|security|session|subject)token)$"
)
"""Names that mean a credential wherever they are."""
_AMBIGUOUS = re.compile(r"(?:token|jwt|cookie|credentials?|^x.+key)$")
"""Names that may as well belong to a tool's own data."""
_NOT_A_CREDENTIAL = re.compile(
    r"(?:page|next|continuation|progress|resume|sync)token$"
    r"|(?:affinity|cache|idempotency|partition|routing|shard)key$"
)
_PASSWORDS = ("password", "passwd", "passphrase")
FIELD_ENDINGS = (
    *("key", "token", "secret", "authorization", "assertion", "verifier"),
    *("jwt", "cookie", "credential", "pass"),
)
"""Every name that `field_test` accepts has one of these words at its end, or nearly."""
PARAMETER_ENDINGS = (
    *("key", "token", "secret", "authorization", "assertion", "verifier", "jwt", "credential"),
    *("credentials", "auth", "sig", "signature", *_PASSWORDS),
)

_STAND_IN = re.compile(
    r"(?i:(?:\b|_)your[-_ ]|goes.here|placeholder)|x{8}|X{8}|\*{4}|\.{3}|^(?:<|\$?\{|\$[A-Z_]+$)"
)
_ONE_VALUE = re.compile(r"(?:[\w-]+ )?[\w.~+/=:|%!*-]+|-----BEGIN .*", re.ASCII | re.DOTALL)
_RUN = re.compile(r"[A-Za-z\d]{8,}")
_IN_A_COMMAND = re.compile(
    r"""(?<![\w-])(?:(-[\w-]++)\s++|([\w-]++)(?:=|["']?:\s*+))"""
    r"""(?=["']?(?i:bearer |basic |token )?([^\s"'&-][^\s"'&]{0,16384}))"""
)
"""`--name value`, `name=value` or `Name: value`. The value may have more of these inside it."""
_SHORT_FOR_A_SECRET = re.compile(r"[_-](?:pat|pwd|pass|passphrase)$", re.IGNORECASE)
"""As in `GITHUB_PAT`, `MYSQL_PWD` or `--pass`. Only in a command do these mean a credential."""
_KEY_OR_TOKEN = re.compile(r"(?:key|token)$", re.IGNORECASE)
_SESSION_COOKIE = re.compile(r"sess|sid$", re.IGNORECASE)


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """Return whether a header, query parameter or variable of this name holds a credential."""
    # The second spelling is for a name such as `aPi-kEy`, whose capitals start no words.
    spellings = [_WORD_BREAK.sub(" ", one).lower().strip() for one in (name, name.lower())]
    return any(map(_SECRET_NAME.search, spellings)) and not any(map(_PUBLIC_NAME.search, spellings))


def may_name_data(name: str) -> bool:
    """Return whether a tool may mean data by this credential's name, as by `issue_key` or `key`."""
    stem = _KEY_OR_TOKEN.sub("", name)
    return stem != name and not (is_secret(stem) or _ISSUED.search(_letters(name)))


def is_secret_parameter(name: str, value: str, *, of_tool: bool) -> bool:
    """Return whether a URL's parameter holds a credential. Both are given as the URL spells them.

    For a model, the name decides. But a tool's `?issue_key=SHOP-12` says what to act on, so a replay
    must compare it. There, such a name counts only with a value that could be a key.
    """
    if not is_secret(name := unquote(name)):
        return False
    if not (of_tool and may_name_data(name)):
        return True
    value = unquote(value)
    if looks_random(value) or (len(value) >= 16 and not re.search(r"[/. ]", value)):
        return True
    return any(not (run.isalpha() or run.isdigit()) for run in _RUN.findall(value))


def looks_real(value: str) -> bool:
    """Return False for a stand-in such as `x` or `not-needed`, which may be an ordinary word too."""
    return len(value) >= 16 or (len(value) >= 8 and bool(re.search(r"\d\D|\D\d", value)))


def looks_random(value: str) -> bool:
    """Return whether a machine made the value up, unlike `claude-sonnet-4-5` or `Europe/Oslo`."""
    return len(value) >= 16 and any(
        len(run) >= 24
        or not (run.isalpha() or run.isdigit())
        or len(re.findall(r"[a-z][A-Z]", run)) > len(run) / 5
        for run in _RUN.findall(value)
    )


def looks_issued(value: str) -> bool:
    """Return whether the value is one random token, perhaps after a scheme such as `Bearer`."""
    if PLACEHOLDER in value:  # so that a tape redacted by older rules ends up the same
        return True
    return looks_random(value) and bool(_ONE_VALUE.fullmatch(value)) and not _STAND_IN.search(value)


def looks_filled_in(value: str) -> bool:
    """Return whether the value is neither a short stand-in, a template nor a sentence."""
    if looks_issued(value):
        return True
    return looks_real(value) and value.count(" ") < 2 and not _STAND_IN.search(value)


ValueTest = Callable[[str], bool]


@lru_cache(maxsize=4096)
def field_test(name: str, fields: bool) -> ValueTest | None:
    """Return the test that makes the value of this JSON field a credential, or None if none does.

    `fields` is true outside a conversation, where a name is better evidence than in one.
    """
    letters = _letters(name)
    if _ISSUED.search(letters):
        return looks_filled_in if fields else looks_issued
    if not fields or _NOT_A_CREDENTIAL.search(letters):
        return None
    if letters.endswith(_PASSWORDS):
        return looks_filled_in
    return looks_random if _AMBIGUOUS.search(letters) else None


def header_test(name: str, fields: bool) -> ValueTest | None:
    """Return the same for a header that is written out in a text, where prose may look like one."""
    return field_test(name, False)


def parameter_test(name: str, fields: bool) -> ValueTest | None:
    """Return the same for a parameter of a form, or of a URL inside a body."""
    if not name.lower().endswith(PARAMETER_ENDINGS) or _NOT_A_CREDENTIAL.search(_letters(name)):
        return None
    return field_test(name, fields) or (looks_issued if is_secret(name) else None)


def credentials_in(request: Request) -> Iterator[str]:
    """Yield the values in a request's headers and URL that must not turn up anywhere else."""
    urls = request.url, request.target
    return _credentials(request.headers, urls, of_tool=bool(request.tool_name))


def credentials_in_command(words: Sequence[str]) -> Iterator[str]:
    """Yield the same for a command line, also from a script inside it, as in `sh -c "..."`."""
    found = _IN_A_COMMAND.findall(" ".join(words))
    named = [(flag or name, value) for flag, name, value in found if not flag.startswith("--no-")]
    yield from _credentials(named, words, of_tool=False)
    yield from (value for name, value in named if _SHORT_FOR_A_SECRET.search(name))


def _credentials(
    named: Iterable[tuple[str, str]], urls: Iterable[str], *, of_tool: bool
) -> Iterator[str]:
    for name, value in named:
        if is_secret(name) and _is_hunted(name, value):
            yield value
    for url in urls:
        if "@" in url:
            for user_info in USER_INFO.findall(url):
                yield from (password := user_info.rpartition(":")[2], unquote(password))
        if "?" in url:
            for name, value in PARAMETER.findall(url):
                is_credential = is_secret_parameter(name, value, of_tool=of_tool)
                if is_credential and _is_hunted(unquote(name), value):
                    yield from (value, unquote(value))


@lru_cache(maxsize=256)
def _is_hunted(name: str, value: str) -> bool:
    """Return False for a header such as `X-Routing-Key: gpt-4o-2024`, which an answer may repeat."""
    letters = _letters(name)
    if _NOT_A_CREDENTIAL.search(letters):
        return False
    some_other_key = letters.endswith("key") and letters != "key" and not _ISSUED.search(letters)
    return not some_other_key or looks_random(value)


def secrets_in(credentials: Iterable[str]) -> set[str]:
    """Return the forms in which real ones may be echoed: with no scheme, one cookie, decoded."""
    found = set()
    for credential in credentials:
        scheme, _, token = credential.strip().rpartition(" ")
        if has_pairs := re.search(r"(?:^|; ?)[\w.-]+=[^=]", credential):
            for pair in credential.split(";"):
                name, _, value = pair.strip().partition("=")
                if is_secret(name) or _SESSION_COOKIE.search(name) or looks_random(value):
                    found.add(value.strip('"'))
        if not has_pairs or (";" not in credential and looks_random(token)):
            found.add(token)
        if scheme.lower() == "basic":
            with suppress(ValueError):
                found.add(base64.b64decode(token).decode().rpartition(":")[2])
    return {secret for secret in found if looks_real(secret) and PLACEHOLDER not in secret}


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())
