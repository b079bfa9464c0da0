"""The `error` fault."""

from dataclasses import dataclass
from typing import Annotated, get_args

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import DURATION, choice, number
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.apis import ErrorKind, default_status, write_error


@dataclass(frozen=True)
class Error(Fault):
    """Answer with an error in the provider's own shape.

    The upstream is not called. A `type` brings the status that the provider uses for it; `html`
    is a gateway's error page.
    """

    kind = "error"
    example = "error:status=429,retry_after=2s"
    alters_answer = False

    status: Annotated[
        int | None, Key(number(400, 599), "the HTTP status; 500 if there is no type")
    ] = None
    retry_after: Annotated[float | None, Key(DURATION, "the wait that it asks for")] = None
    type: Annotated[ErrorKind | None, Key(choice(*get_args(ErrorKind)), "which error")] = None

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        dialect = context.exchange.dialect
        status = self.status or default_status(dialect, self.type)
        if not context.fire(f"answered {status} in place of the source"):
            return await source(context.exchange)
        headers, body = write_error(dialect, status, kind=self.type, retry_after=self.retry_after)
        return Answer.of(status, headers, body)
