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
    """Answer with an error, in the format that the provider or the tool uses.

    The upstream is not called. A `type` also sets the status that the provider uses for that error,
    and `type=html` is a gateway's HTML error page. An MCP tool gives a JSON-RPC error, with the
    HTTP status 200 unless you set `status`. A function raises `RuntimeError`. `type` and `body` are
    not available for tools.
    """

    kind = "error"
    example = "error:status=429,retry_after=2s"
    targets = ("model", "tool")
    alters_answer = False

    status: Annotated[
        int | None, Key(number(400, 599), "the HTTP status; by default 500, or that of the `type`")
    ] = None
    retry_after: Annotated[float | None, Key(DURATION, "how long the client is told to wait")] = (
        None
    )
    type: Annotated[ErrorKind | None, Key(choice(*get_args(ErrorKind)), "the kind of error")] = None
    message: Annotated[
        str | None, Key(PHRASE, "the error's message, in place of the usual one")
    ] = None
    body: Annotated[str | None, Key(BODY, "the whole response body, sent unchanged")] = None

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
