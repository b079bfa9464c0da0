"""`tapdeck mcp`. It is run for each start of a server, so it imports little."""

import click

from tapdeck.errors import SettingError
from tapdeck.tools import finding
from tapdeck.tools.commands import become


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--name",
    metavar="NAME",
    help="Record the server's calls under this name.  [default: taken from SERVER]",
)
@click.option(
    "--url",
    metavar="URL",
    help="The address of a running tapdeck.  [default: TAPDECK_URL, or else the tapdeck that "
    "started the agent]",
)
@click.argument("server", nargs=-1, required=True, metavar="-- SERVER...")
def mcp(name: str | None, url: str | None, server: tuple[str, ...]) -> None:
    """Wrap a stdio MCP server, to record or replay its calls.

    In your MCP client's configuration, put `tapdeck mcp --` in front of the command that starts the
    server. Then start the agent with `tapdeck run`.

    In a replay, the recording answers and the server is not started. If the agent is not running
    under tapdeck, the server runs as usual and nothing is recorded.

    \b
    Example:
      tapdeck mcp --name shop -- python shop_server.py
    """
    if name is not None and not (0 < len(name) <= 200 and name.isprintable()):
        raise SettingError("--name takes 1 to 200 printable characters")
    if not server[0]:
        raise SettingError("the server's command is empty")
    if url := url or finding.find_proxy():
        from tapdeck.tools import launchers, stdio

        launchers.take_off_path()
        stdio.wrap(url, name or launchers.server_name(server), server, named=bool(name))
    become(server)
