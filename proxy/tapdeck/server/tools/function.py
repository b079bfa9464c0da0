"""Takes one call of a decorated function through the pipeline."""

from tapdeck.errors import TapdeckError
from tapdeck.pipeline import Answer, Exchange
from tapdeck.server.tools.peer import Peer, whole
from tapdeck.tools.link import Tag
from tapdeck.wire.http import Ending
from tapdeck.wire.tools import FUNCTION_ORIGIN
from tapdeck.wire.tools.protocol import JSON


async def serve_function(peer: Peer) -> None:
    """Raise `TapdeckError` if the function's arguments or its result do not fit in JSON."""
    tag, arguments = await peer.receive()
    if tag is Tag.REFUSED:
        raise TapdeckError(arguments.decode(errors="replace"))
    problem, chunks = None, list[bytes]()

    async def run_function(exchange: Exchange) -> Answer:
        nonlocal problem
        await peer.send(Tag.SERVER)
        tag, data = await peer.receive()
        if tag is Tag.REFUSED:
            problem = data.decode(errors="replace")
            return exchange.refuse(Ending.REFUSED, 422, problem)
        return Answer.of(200, JSON, data)

    async def keep(chunk: bytes) -> None:
        chunks.append(chunk)

    async def serve() -> None:
        delivery = await peer.relay.ask(exchange, whole(arguments))
        await delivery.send(delivery.answer.body, keep)

    exchange = peer.exchange("POST", FUNCTION_ORIGIN, run_function)
    await peer.relay.run(exchange, serve)
    if problem:
        raise TapdeckError(problem)
    if exchange.ending is Ending.COMPLETE:
        await peer.send(Tag.CLIENT, b"".join(chunks))
    else:
        broken = exchange.ending in (Ending.RESET, Ending.CLOSED)
        await peer.send(Tag.CUT if broken else Tag.REFUSED, (exchange.error or "").encode())
