"""`tapdeck fault`: a client of a running proxy's control API, and the reference for rules."""

import textwrap
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from tapdeck.errors import SettingError, TapdeckError
from tapdeck_inspector.cli.common import Command, db_option, emit_json, json_option, options

if TYPE_CHECKING:
    from tapdeck.faults import RuleStatus
    from tapdeck.faults.reference import KeyReference

T = TypeVar("T")
_DEFAULT_URL = "http://127.0.0.1:4141"
_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class _Api:
    url: str
    token: str | None

    def call(self, method: str, shape: type[T], path: str = "", body: object = None) -> T:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import ProxyHandler, Request, build_opener

        data = None if body is None else msgspec.json.encode(body)
        request = Request(f"{self.url}/_tapdeck/api/faults{path}", data, method=method)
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
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc}"
    except ValueError:
        pass
    raise SettingError(f"--url takes an address such as {_DEFAULT_URL}, not {url!r}.")


def _api_options(command: Command) -> Command:
    """Add the options that find the proxy. The command gets them as one argument, `api`."""

    @wraps(command)
    def with_api(url: str, port: int | None, token: str | None, db: object, **values: Any) -> Any:
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise SettingError("The token has characters that cannot be sent. Copy it again.")
        return command(_Api(f"http://127.0.0.1:{port}" if port else _root(url), token), **values)

    return options(
        click.option(
            "--url",
            envvar="TAPDECK_URL",
            default=_DEFAULT_URL,
            metavar="URL",
            help=f"The proxy.  [default: $TAPDECK_URL, or {_DEFAULT_URL}]",
        ),
        click.option(
            "--port",
            type=click.IntRange(1, 65535),
            metavar="N",
            help="In place of --url: the proxy's port on this machine.",
        ),
        click.option(
            "--token",
            envvar="TAPDECK_TOKEN",
            metavar="TOKEN",
            help="For a proxy that listens beyond loopback.  [default: $TAPDECK_TOKEN]",
        ),
        json_option,
        db_option,
    )(with_api)


@click.group()
def fault() -> None:
    """Add, watch and remove fault rules on a running proxy."""


@fault.command()
@click.argument("rule")
@_api_options
def add(api: _Api, rule: str, as_json: bool) -> None:
    """Put RULE in force, such as drop:at=text,times=1 or lost_answer:tool=refund."""
    from tapdeck.faults import RuleStatus, parse_rule

    added = api.call("POST", RuleStatus, body={"rule": str(parse_rule(rule))})
    _confirm(added, f"Added rule {added.id}: {added.rule}", as_json)


@fault.command("list")
@_api_options
def list_rules(api: _Api, as_json: bool) -> None:
    """Show the rules, and how often each matched and fired."""
    from tapdeck.faults import RuleStatus

    rules = api.call("GET", list[RuleStatus])
    if as_json:
        emit_json(rules)
    else:
        _print_rules(rules)


@fault.command()
@click.argument("rule_id", metavar="ID", type=click.IntRange(1, 10**17))
@_api_options
def remove(api: _Api, rule_id: int, as_json: bool) -> None:
    """Remove a rule. Calls that it is holding up carry on."""
    from tapdeck.faults import RuleStatus

    removed = api.call("DELETE", RuleStatus, f"/{rule_id}")
    _confirm(removed, f"Removed rule {removed.id}: {removed.rule}", as_json)


@fault.command()
@_api_options
def clear(api: _Api, as_json: bool) -> None:
    """Remove every rule."""
    from tapdeck.faults import RuleStatus
    from tapdeck.text import plural

    removed = api.call("DELETE", list[RuleStatus])
    _confirm(removed, f"Removed {plural(len(removed), 'rule')}.", as_json)


@fault.command()
@json_option
@db_option
def kinds(as_json: bool, db: object) -> None:
    """Describe every kind of fault and its keys. Needs no proxy."""
    from tapdeck.faults import reference
    from tapdeck.faults.files import PRESETS

    if as_json:
        emit_json(reference.kinds())
        return
    click.echo("A rule is KIND[:key=value,...]. Durations are 250ms, 2s, 5m or plain seconds.")
    click.echo("A POSITION is start, text, tool_args, end, or a number of events.")
    click.echo("A rule acts on calls to the model. With on=tool or tool=NAME, it acts on tools.")
    for kind in reference.kinds():
        click.secho(f"\n{kind.kind}", bold=True)
        click.secho(f"  Acts on a {' or a '.join(kind.on)}.", dim=True)
        click.echo(_wrapped(f"{kind.summary} {kind.notes}", "  "))
        _print_keys(kind.keys)
        click.secho(f"  Example: {kind.example}", dim=True)
    click.secho("\nEvery kind also takes", bold=True)
    _print_keys(reference.selectors())
    click.secho("\nPresets for --faults", bold=True)
    click.echo(_wrapped(", ".join(PRESETS), "  "))


def _confirm(value: object, sentence: str, as_json: bool) -> None:
    from tapdeck.text import escape_controls

    if as_json:
        emit_json(value)
    else:
        click.echo(escape_controls(sentence))


def _print_rules(rules: "list[RuleStatus]") -> None:
    from tapdeck_inspector.terminal import TableColumn, console, print_table

    if not rules:
        click.echo("No rules are set. Add one: tapdeck fault add drop:at=text")
        return
    counts = [TableColumn(title, "right") for title in ("id", "matched", "fired")]
    rows = ((str(one.id), str(one.matched), str(one.fired), one.rule) for one in rules)
    print_table(console(), [*counts, TableColumn("rule", least=20)], rows)


def _print_keys(keys: "list[KeyReference]") -> None:
    for key in keys:
        default = f" (default: {key.default})" if key.default else ""
        usage = f"    {key.name}={key.value}"
        if len(usage) > 25:
            click.echo(usage)
            usage = ""
        click.echo(_wrapped(key.help + default, usage.ljust(27)))


def _wrapped(text: str, lead: str) -> str:
    return textwrap.fill(text, 80, initial_indent=lead, subsequent_indent=" " * len(lead))
