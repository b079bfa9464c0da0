"""How a command finds a running proxy and talks to its control API."""

from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

import click
import msgspec

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options.upstream import quoted_url
from tapdeck_inspector.cli.common import Command, db_option, json_option, options

T = TypeVar("T")
_DEFAULT_URL = "http://127.0.0.1:4141"
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class ControlClient:
    """Calls the routes under /_tapdeck/api/. Any failure is a TapdeckError."""

    url: str
    token: str | None

    def call(self, method: str, shape: type[T], path: str, body: object = None) -> T:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import ProxyHandler, Request, build_opener

        data = None if body is None else msgspec.json.encode(body)
        request = Request(f"{self.url}/_tapdeck/api/{path}", data, method=method)
        request.add_header("Content-Type", "application/json")
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            # HTTP_PROXY may well point at tapdeck itself, so the environment is not consulted.
            with build_opener(ProxyHandler({})).open(request, timeout=_PATIENCE_SECONDS) as reply:
                return msgspec.json.decode(reply.read(), type=shape)
        except HTTPError as refusal:
            with refusal:
                raise self._explain(refusal.code, refusal.read()) from None
        except OSError as error:
            raise TapdeckError(
                f"No proxy answers at {self.url} ({getattr(error, 'reason', error)}). "
                "Start one with `tapdeck serve`, or say where it is with --port or --url."
            ) from None
        except (HTTPException, ValueError):
            raise self._explain(200, b"") from None

    def _explain(self, status: int, body: bytes) -> TapdeckError:
        try:
            message = msgspec.json.decode(body, type=dict[str, str])["error"]
        except (ValueError, KeyError):
            return TapdeckError(
                f"What answers at {self.url} is not tapdeck. Check --port or --url."
            )
        if status == 401:
            message = "The proxy needs the token that it printed. Set --token or TAPDECK_TOKEN."
        return TapdeckError(message)


def _root(url: str) -> str:
    """Return the proxy's root, from any URL that a client might have for it."""
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        is_address = parts.hostname and parts.port != 0 and parts.username is None
        if parts.scheme in ("http", "https") and is_address:
            return f"{parts.scheme}://{parts.netloc}"
    except ValueError:
        pass
    raise SettingError(f"--url takes an address such as {_DEFAULT_URL}, not {quoted_url(url)}.")


def control_options(command: Command) -> Command:
    """Add the options that find the proxy. The command gets them as one argument, `api`."""

    @wraps(command)
    def with_api(url: str, port: int | None, token: str | None, db: object, **values: Any) -> Any:
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise SettingError("The token has characters that cannot be sent. Copy it again.")
        return command(
            ControlClient(f"http://127.0.0.1:{port}" if port else _root(url), token), **values
        )

    return options(
        click.option(
            "--url",
            envvar="TAPDECK_URL",
            default=_DEFAULT_URL,
            metavar="URL",
            help=f"The URL of the running proxy.  [default: $TAPDECK_URL, or {_DEFAULT_URL}]",
        ),
        click.option(
            "--port",
            type=click.IntRange(1, 65535),
            metavar="N",
            help="The port of a proxy on this machine. Short for --url http://127.0.0.1:N.",
        ),
        click.option(
            "--token",
            envvar="TAPDECK_TOKEN",
            metavar="TOKEN",
            help="The proxy's token, if it printed one or was started with --token.  [default: "
            "$TAPDECK_TOKEN]",
        ),
        json_option,
        db_option,
    )(with_api)
