"""The same tool loop on several providers' own SDKs, for `check_sdks.py` to run and to drill."""

from pkgutil import resolve_name

APIS = {
    "converse": "converse:ask",
    "invoke": "invoke:ask",
    "cohere": "cohere_chat:ask",
    "interactions": "interactions:ask",
    "interactions-stateless": "interactions:ask_without_state",
}


def ask(api: str, stream: bool, order: str, root: str | None = None) -> str:
    """Ask about an order. Given a proxy's `root`, use that and never retry.

    Without one, the SDK takes its base URL from the environment.
    """
    loop = resolve_name(f"{__name__}.{APIS[api]}")
    return str(loop(f"Where is order {order}?", stream, root))
