"""Credentials that one call knows, and that another may come to hold.

A tool may quote its own key in an error, and the agent then sends that to the model. A call's
redactor knows the credentials in that call's headers. So a tool's are added to the headers of each
later call, under a name that is neither sent on nor stored.
"""

from collections.abc import Mapping, Sequence

from tapdeck.wire.http import Headers
from tapdeck.wire.redaction.credentials import credentials_in_command, secrets_in

SECRET_HEADER = "x-tapdeck-secret"
_KEPT = 64


class ToolSecrets:
    def __init__(self) -> None:
        self.headers: Headers = ()
        # Kept apart, or a client that signs each request anew would push a server's keys out.
        self._of_servers: list[str] = []
        self._of_requests: list[str] = []

    def add(self, secrets: Sequence[str], *, of_server: bool = False) -> None:
        """Remember these. Once there are too many, forget those that were seen longest ago."""
        kept = self._of_servers if of_server else self._of_requests
        kept[:] = [*(one for one in kept if one not in secrets), *secrets][-_KEPT:]
        known = sorted({*self._of_servers, *self._of_requests})
        self.headers = tuple((SECRET_HEADER, one) for one in known)


def secrets_of_process(command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Return the credentials in a program's arguments and variables. A file's path is not one."""
    words = [*command, *(f"{name}={value}" for name, value in variables.items())]
    return sorted(one for one in secrets_in(credentials_in_command(words)) if one[0] not in "/~")
