"""How a kind of fault declares itself. Parsing, help and the docs are all drawn from this."""

from dataclasses import dataclass, fields
from keyword import iskeyword
from typing import Any, ClassVar, get_args

from tapdeck.faults.context import FaultContext, RuleState
from tapdeck.faults.values import Target, Value
from tapdeck.pipeline import Answer, Exchange, Source


@dataclass(frozen=True)
class Key:
    """Marks a dataclass field, through `Annotated`, as one that a rule can set."""

    value: Value[Any]
    help: str


def keys_of(settings: type) -> dict[str, Key]:
    """Return the keys that a dataclass declares, in order. The field `for_` is the key `for`."""
    return {field.name.rstrip("_"): get_args(field.type)[1] for field in fields(settings)}


def field_name(key: str) -> str:
    return f"{key}_" if iskeyword(key) else key


@dataclass(frozen=True)
class Fault:
    """A kind of fault: its fields are its keys, and its docstring is its entry in the reference."""

    kind: ClassVar[str]
    example: ClassVar[str]
    targets: ClassVar[tuple[Target, ...]] = ("model",)
    """The values that `on` can have. The first is the default."""
    fires_once: ClassVar[bool] = False
    """Whether `times` is 1 for a rule that does not say which calls to choose."""
    spoils: ClassVar[bool] = True
    """Whether the client loses the source's answer. False for a fault that only adds delay."""
    alters_answer: ClassVar[bool] = True
    """Whether it changes the source's answer on its way. If so, the original is recorded too."""
    follows_tools: ClassVar[bool] = False
    """Whether it needs to know which tools were asked for in earlier answers."""

    def check_for_tools(self) -> None:
        """Raise SettingError if one of the keys has a value that means nothing for a tool."""

    def still_affects(self, state: RuleState, exchange: Exchange) -> bool:
        """Return whether what the rule did earlier reaches this call, whatever its selector says."""
        return False

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        """Answer the call. Unless `context.fire` returns True, the answer must be the source's."""
        raise NotImplementedError
