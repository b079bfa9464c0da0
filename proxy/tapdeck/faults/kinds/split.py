"""The `split` fault."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Annotated

from tapdeck.faults.bodies import is_an_error, unsized
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import number
from tapdeck.pipeline import Answer, Source


@dataclass(frozen=True)
class Split(Fault):
    """Send the body in tiny chunks, even splitting lines and multi-byte characters.

    No byte changes, so a correct client notices nothing.
    """

    kind = "split"
    example = "split:bytes=1"
    targets = ("model", "tool")
    spoils = False

    bytes: Annotated[int, Key(number(1), "the size of each chunk")] = 1

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        answer = await source(context.exchange)
        if is_an_error(context.exchange, answer):
            return answer
        # Only HTTP's own chunks stay apart on their way to the client.
        headers = unsized(answer.headers)
        return replace(answer, headers=headers, body=_recut(context, answer.body, self.bytes))


async def _recut(
    context: FaultContext, body: AsyncIterator[bytes], size: int
) -> AsyncIterator[bytes]:
    async for chunk in body:
        if len(chunk) <= size or not context.fire(f"cut the body into {size}-byte chunks", 0):
            yield chunk
            continue
        for start in range(0, len(chunk), size):
            yield chunk[start : start + size]
            await asyncio.sleep(0)  # a megabyte of these must not hold up other calls
