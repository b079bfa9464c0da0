"""Notes on a call's injections whether the tool behind the faults ran.

A dropped request and a lost answer look the same to the client, but only one of them made a refund.
This watches the source and not the faults, so it holds for every kind.
"""

from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.records import ToolPart


def watched(source: Source, exchange: Exchange) -> Source:
    """Return the source, so that the call's injections get their `tool` field when it ends."""
    reached = False

    async def ask(exchange: Exchange) -> Answer:
        nonlocal reached
        reached = True
        return await source(exchange)

    def note() -> None:
        part: ToolPart = "not_reached"
        if reached:
            said = exchange.reply(original=True) if exchange.original else None
            part = (
                "declined"
                if said and (said.failure or said.finish_reason == "input_required")
                else "ran"
            )
        exchange.injections[:] = [replace(one, tool=part) for one in exchange.injections]

    exchange.cleanups.append(note)
    return ask
