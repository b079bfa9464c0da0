"""What is declared about an option, and a value that a user gave to one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, cast

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.options.values import ValueType

Given = TypeVar("Given")
Held = TypeVar("Held")
Reader = Literal["command", "drill", "Proxy", "pytest"]
"""Who is asking for the options."""


@dataclass(eq=False)
class Option(Generic[Given, Held]):
    """A field of `Options`, which checks and converts the value that it is given.

    It is a descriptor, so type checkers see `Given` in the constructor and `Held` on the instance.
    """

    group: str
    """A command takes whole groups of options."""
    type: ValueType
    help: str
    _: KW_ONLY
    default: Any = None
    default_help: str = ""
    """Describes a default that is worked out later, such as "a free one"."""
    repeats: bool = False
    overriding: str | None = None
    """A value that replaces the lists given earlier, where any other would add to them."""
    key: str = ""
    """The flag without its dashes, and the key in the config file. It defaults to the name."""
    short: str = ""
    env: str = ""
    safe: bool = False
    """A config file that was merely found may set it. Such a file may be a stranger's, so the
    option must not be able to send data elsewhere, run a command, let others in or write a file."""
    explicit_in: tuple[Reader, ...] = ()
    """Those who take it only as a flag or an argument, not from the file or the environment."""

    def __set_name__(self, owner: object, name: str) -> None:
        self.name = name
        self.key = self.key or name.replace("_", "-")
        if self.repeats and self.default is None:
            self.default = ()

    def __get__(self, options: object, owner: object = None) -> Held:
        return cast(Held, self.default if options is None else vars(options)[self.name])

    def __set__(self, options: object, value: Given) -> None:
        unset = value is None or value is self.default
        vars(options)[self.name] = self.default if unset else self.assign(value, self.name).value

    def assign(self, given: object, origin: str, folder: Path | None = None) -> "Assignment":
        """Check a value. A relative path in it is taken to start from `folder`, if there is one."""

        def read(one: object) -> Any:
            if folder is not None and isinstance(one, str):
                one = self.type.locate(one, folder)
            return self.type.read(one)

        with blaming(origin):
            if not self.repeats:
                return Assignment(self, read(given), origin)
            is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
            items = cast(Iterable[object], given) if is_list else [given]
            return Assignment(self, tuple(map(read, items)), origin)


class Assignment(Struct, frozen=True):
    option: Option[Any, Any]
    value: Any
    origin: str
    """Where it was given, such as `--seed`, `$TAPDECK_DB` or `tapdeck.toml, line 3`."""

    @property
    def overrides(self) -> bool:
        """Whether it replaces the option's earlier values, and does not add to them."""
        if not self.option.repeats:
            return True
        word = self.option.overriding
        return word is not None and any(one.strip().lower() == word for one in self.value)


@contextmanager
def blaming(origin: str) -> Iterator[None]:
    """Start the message of a SettingError with the place where the bad value was given."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{origin}: {error}") from None
