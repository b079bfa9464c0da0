"""--offline: notes each connection that is refused, so that the run or the test can fail.

A connection can leave by three ways that tapdeck sees, and each asks `Refusals.refuse`:

1. A call that neither the tape nor the mock answers reaches `Upstreams.connect`.
2. The agent's proxy variables name tapdeck, so its other requests arrive as `CONNECT host:443` or
   `GET http://host/`. No request of that form is ever relayed.
3. With --intercept those variables name the front end, which reports to tapdeck by the second way.
"""

import logging

from aiohttp import web

from tapdeck.options.upstream import address
from tapdeck.server.access import problem
from tapdeck.text import excerpt, plural

log = logging.getLogger(__name__)

_KEPT, _LISTED = 1000, 5
_LONGEST_HOST = 260
_NOT_A_FORWARD_PROXY = (
    "this port takes requests by base URL. To use tapdeck as HTTPS_PROXY, start it with "
    "--intercept and use the address that it prints."
)


class Refusals:
    def __init__(self) -> None:
        self.count = 0
        self._hosts: list[str] = []

    def refuse(self, host: str) -> str:
        """Note a refused connection to `host:port`, and return what to tell the client."""
        host = excerpt(host, _LONGEST_HOST)
        message = f"--offline refused a connection to {host}"
        self.count += 1
        if host not in self._hosts and len(self._hosts) < _KEPT:
            self._hosts.append(host)
            log.warning("%s", message)
        return message

    @property
    def problem(self) -> str | None:
        """Why the run must fail, or None if nothing was refused."""
        if not self.count:
            return None
        hosts = ", ".join(self._hosts[:_LISTED])
        if more := len(self._hosts[_LISTED:]):
            hosts += f" and {more} more"
        return (
            f"--offline refused {plural(self.count, 'connection')}, to {hosts}. Answer such calls "
            "from a tape or the mock, or stop the agent from making them."
        )


def names_its_destination(request: web.BaseRequest) -> bool:
    """Return whether the client takes this port for a forward proxy."""
    return request.method == "CONNECT" or not request.raw_path.startswith("/")


async def refuse_forwarding(request: web.Request, refusals: Refusals | None) -> web.Response:
    """Return the refusal of a request that names its own destination."""
    if refusals is None:
        log.warning("%s", _NOT_A_FORWARD_PROXY)  # clients do not show the answer to a CONNECT
        return problem(400, f"tapdeck: {_NOT_A_FORWARD_PROXY}")
    response = problem(403, f"tapdeck: {refusals.refuse(_destination(request))}")
    response.force_close()
    return response


def _destination(request: web.Request) -> str:
    """Return only the host and port, as the rest of a URL may hold a key."""
    target = request.raw_path
    try:
        return address(f"//{target}" if request.method == "CONNECT" else target)
    except ValueError:
        return "an address that is not valid"
