"""What the relay tells the front end, which is mitmproxy in a process of its own."""

from msgspec import Struct

HANDOVER = "x-tapdeck-handover"
"""The header that carries the secret and, after a space, the request's origin."""
DONE = "done"
"""The line with which the front end answers a request that it has carried out."""


class FrontEndConfig(Struct, frozen=True):
    """One port of the front end. Its ports must agree in `host`, `ca_folder` and the outer proxy."""

    host: str
    port: int
    internal_port: int
    """The loopback port on which the relay takes the decrypted requests."""
    secret: str
    hosts: str
    """A regular expression for the `host:port` pairs to intercept."""
    ca_folder: str
    outer_proxy: str | None
    """The user's own HTTPS_PROXY, which tunnelled traffic must still go through."""
    trusted: str | None
    """A file of the certificates that may have signed that proxy's own."""
    refuser: tuple[str, int] | None
    """With --offline, the address at which tapdeck is told of each refused connection."""
    direct: tuple[str, ...]
    """The hosts that can be reached even then."""


FrontEndRequest = FrontEndConfig | int
"""A line of the front end's input: a port to open, or the number of one to close."""
