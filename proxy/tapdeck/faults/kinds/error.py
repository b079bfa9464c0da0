"""The `error` fault."""

from dataclasses import dataclass
from typing import Annotated, get_args

from tapdeck.errors import SettingError
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.error_answers import error_answer, with_body
from tapdeck.faults.values import BODY, DURATION, PHRASE, choice, number
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.apis import ErrorKind, default_status, error_dialect


@dataclass(frozen=True)
class Error(Fault):
    """Answer with an error in the provider's or the tool's own shape.

    The upstream is not called. A `type` brings the status that the provider uses for it; `html`
    is a gateway's error page. An MCP tool gives a JSON-RPC error, in a 200 unless there is a
    `status`, and a function raises `RuntimeError`.
    """

    kind = "error"
    example = "error:status=429,retry_after=2s"
    targets = ("model", "tool")
    alters_answer = False

    status: Annotated[
        int | None, Key(number(400, 599), "the HTTP status; 500 if there is no type")
    ] = None
    retry_after: Annotated[float | None, Key(DURATION, "the wait that it asks for")] = None
    type: Annotated[ErrorKind | None, Key(choice(*get_args(ErrorKind)), "which error")] = None
    message: Annotated[str | None, Key(PHRASE, "what it says, in place of the usual words")] = None
    body: Annotated[str | None, Key(BODY, "the response's whole body, sent as it is")] = None

    def __post_init__(self) -> None:
        if self.message is not None and self.body is not None:
            raise SettingError(
                "error: body= is the whole response, so message= has no place in it."
            )

    def check_for_tools(self) -> None:
        if self.body is not None:
            raise SettingError("error: body= is for a model's provider. For a tool, give message=.")
        if self.type:
            raise SettingError(
                "error: type= names an error of a model's provider. For a tool, give status=."
            )

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        dialect = error_dialect(context.exchange.request)
        usual = None if context.tool else default_status(dialect, self.type)
        status = self.status or usual
        if not context.fire(f"answered {status or 'with an error'} in place of the source"):
            return await source(context.exchange)
        answer = error_answer(
            context.exchange, status, self.message, kind=self.type, retry_after=self.retry_after
        )
        return answer if self.body is None else with_body(answer, self.body)
