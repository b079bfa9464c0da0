"""`tapdeck mcp`. It is run for each start of a server, so it imports little."""

import click

from tapdeck.errors import SettingError
from tapdeck.tools import finding
from tapdeck.tools.commands import become


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--name", metavar="NAME", help="The server's name on the tape.  [default: from the command]"
)
@click.option(
    "--url", metavar="URL", help="The proxy.  [default: the one that the agent runs under]"
)
@click.argument("server", nargs=-1, required=True, metavar="-- SERVER...")
def mcp(name: str | None, url: str | None, server: tuple[str, ...]) -> None:
    """Run an MCP server with its calls going through the proxy.

    Give this to an MCP client as the command of a stdio server. In a replay the server is not
    started. Outside tapdeck it just runs the server.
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
