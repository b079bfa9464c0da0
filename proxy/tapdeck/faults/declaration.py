"""How a kind of fault declares itself. Parsing, help and the docs are all drawn from this."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, get_args

from tapdeck.faults.context import FaultContext
from tapdeck.faults.values import Value
from tapdeck.pipeline import Answer, Source


@dataclass(frozen=True)
class Key:
    """Marks a dataclass field, through `Annotated`, as one that a rule can set."""

    value: Value[Any]
    help: str


def keys_of(settings: type) -> dict[str, Key]:
    """Return the keys that a dataclass declares, in order."""
    return {field.name: get_args(field.type)[1] for field in fields(settings)}


@dataclass(frozen=True)
class Fault:
    """A kind of fault: its fields are its keys, and its docstring is its entry in the reference."""

    kind: ClassVar[str]
    example: ClassVar[str]
    spoils: ClassVar[bool] = True
    """Whether the client loses the source's answer. False for a fault that only adds delay."""
    alters_answer: ClassVar[bool] = True
    """Whether it changes the source's answer on its way. If so, the original is recorded too."""
    follows_tools: ClassVar[bool] = False
    """Whether it needs to know which tools were asked for in earlier answers."""

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        """Answer the call. Unless `context.fire` returns True, the answer must be the source's."""
        raise NotImplementedError
