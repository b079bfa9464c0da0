"""`tapdeck serve`, and `tapdeck ca` for its intercept mode."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from tapdeck.options import CommandOptions
from tapdeck_inspector.cli.common import db_option
from tapdeck_inspector.cli.long_help import LongHelpCommand
from tapdeck_inspector.cli.proxy_options import PROXY_GROUPS, proxy_options

if TYPE_CHECKING:
    from tapdeck.server.app import Server


@click.command(
    cls=LongHelpCommand,
    usual=("port", "tape", "upstream", "replay", "faults", "intercept", "quiet", "as_json"),
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="When the proxy is ready, print its URL and settings as one line of JSON. All other "
    "output then goes to standard error.",
)
@proxy_options(
    *PROXY_GROUPS,
    "serve",
    "effects",
    "findings",
    also=["strict"],
    defaults={"port": 4141},
    helps={
        "strict": "Fail a test session that leaves a recorded call unused or a fault not injected."
    },
)
def serve(options: CommandOptions, as_json: bool) -> None:
    """Start a proxy that records calls until you stop it.

    Set your client's base URL to one that the proxy prints: http://127.0.0.1:4141/v1 for OpenAI's
    API. The proxy also serves a web page that shows calls as they happen. To record a single
    command, `tapdeck run` is simpler.

    \b
      tapdeck serve                  # relay calls to the providers
      tapdeck serve --upstream mock  # answer with the built-in model
    """
    from tapdeck.server.settings import Settings
    from tapdeck_inspector.session import run_loop, session, stop_signal, summary_lines
    from tapdeck_inspector.views.printer import Printer
    from tapdeck_inspector.views.routes import route_warnings

    settings = Settings.load(options, beside_agent=False)

    async def until_stopped(printer: Printer) -> "Server":
        stop = stop_signal()
        async with session(settings, options.otlp, options.otlp_content) as server:
            click.echo(_ready_line(server, options) if as_json else _banner(server))
            for line in route_warnings(settings):
                printer.say(line)
            if not options.quiet:
                server.writer.listeners.append(printer.calls)
            await stop.wait()
        return server

    with Printer(stderr=as_json, debug=options.debug) as printer:
        server = run_loop(until_stopped(printer))
        for line in summary_lines(server):
            printer.say(line)
    sys.exit(1 if server.refusals.count else 0)


def _ready_line(server: "Server", options: CommandOptions) -> bytes:
    from tapdeck_inspector.summaries import json_text

    ready = {
        "url": server.url,
        "base_url": f"{server.url}/v1",
        "env": server.variables,
        "token": server.token,
        "tape": server.settings.label.name,
        "seed": server.settings.seed,
        "db": str(server.settings.db),
        "tapes": options.tapes and str(options.tapes.absolute()),
        "pid": os.getpid(),
    }
    return json_text(ready, indent=-1)


def _banner(server: "Server") -> str:
    from tapdeck_inspector.views.routes import destination, route_line, tool_routes

    settings, url = server.settings, server.url
    replay = settings.replay
    rows = []
    for name, upstream in settings.router.upstreams.items():
        goes_to = destination(settings, upstream)
        rows.append(
            (name or "base_url", f"{url}/{name or 'v1'}".ljust(len(url) + 10) + f" → {goes_to}")
        )
    rows += (("tool", f"{name.split()[1]} → {place}") for name, place in tool_routes(settings))
    if server.intercept:
        rows.append(("intercept", route_line(settings)))
    if replay:
        rows.append(("replaying", f"{len(replay.index.entries)} calls of {replay.index.name}"))
    rows += (("fault", str(rule)) for rule in settings.faults)
    rows += [("seed", str(settings.seed)), ("tape", f"{settings.label.name} in {settings.db}")]
    rows.append(
        ("web page", f"{url}/_tapdeck/" + (f"#token={quote(server.token)}" if server.token else ""))
    )
    lines = [f"{click.style(name.ljust(9), dim=True)}  {value}" for name, value in rows]
    if server.intercept:
        lines.append("To intercept a client without changing its base URL, set:")
        lines += (f"  export {k}={shlex.quote(v)}" for k, v in server.intercept.variables.items())
    elif settings.options.offline:
        lines.append("To have a client's other connections refused too, set:")
        lines += (f"  export {k}={shlex.quote(v)}" for k, v in server.refusing_variables.items())
    if settings.router.tools.upstreams or server.tool_variables:
        lines.append("To record the agent's tools, set:")
        variables = {"TAPDECK_URL": url, **server.tool_variables}
        lines += (f"  export {name}={shlex.quote(value)}" for name, value in variables.items())
    return "\n".join([click.style("tapdeck is recording. Ctrl-C stops it.", bold=True), *lines])


@click.command()
@db_option
def ca(db: Path) -> None:
    """Print the path of the CA certificate that --intercept uses.

    A client must trust this certificate for tapdeck to read its HTTPS calls. `tapdeck run
    --intercept` arranges that through environment variables. Use this path for a client that
    ignores them.

    \b
      export NODE_EXTRA_CA_CERTS="$(tapdeck ca)"
    """
    from tapdeck.server.intercept.authority import certificate

    click.echo(certificate())
