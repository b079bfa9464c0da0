"""The `drop` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Literal

from tapdeck.faults.bodies import Whole
from tapdeck.faults.declaration import Key
from tapdeck.faults.placed import Place, Placed
from tapdeck.faults.shot import Shot
from tapdeck.faults.values import choice
from tapdeck.pipeline import Answer, Cut, Source
from tapdeck.wire.http import Ending


@dataclass(frozen=True)
class Drop(Placed):
    """Cut the connection.

    What was sent before the cut arrives. With `at=start` the upstream is not called.
    """

    kind = "drop"
    example = "drop:at=text,how=reset"

    how: Annotated[str, Key(choice("reset", "close"), "a TCP RST, or a FIN")] = "reset"

    async def apply(self, shot: Shot, source: Source) -> Answer:
        if self.at == "start":
            self._cut(shot, "before the headers", None)
        return await super().apply(shot, source)

    async def in_stream(self, shot: Shot, place: Place) -> AsyncIterator[bytes]:
        yield await place.enter()
        self._cut(shot, place.where, place.stream.sent)

    def in_whole(self, shot: Shot, whole: Whole) -> Answer:
        async def cut_short() -> AsyncIterator[bytes]:
            if part := self.part(whole.raw):
                yield part
            self._cut(shot, self.where_in_whole, 0)
            yield whole.raw[len(part) :]

        return whole.answer(cut_short())

    def _cut(self, shot: Shot, where: str, sent: int | None) -> None:
        how: Literal[Ending.RESET, Ending.CLOSED]
        how = Ending.RESET if self.how == "reset" else Ending.CLOSED
        if shot.fire(detail := f"{how} the connection {where}", sent):
            raise Cut(how, f"an injected fault {detail}")
