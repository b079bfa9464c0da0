"""Writes an exception as JSON, and makes one like it for a replay.

A tape is untrusted. So its class is looked for only among the exception classes that the program has
loaded already, nothing is imported, and no constructor that is written in Python runs. If the class
is not loaded, a stand-in of the same name extends the nearest base that is.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.tools.values import is_plain

_STAND_IN = "_tapdeck_stand_in"


class _Recorded(Struct, omit_defaults=True):
    types: list[str]
    """The qualified names of its class and of the bases, most specific first."""
    message: str = ""
    args: list[Any] = []
    attributes: dict[str, Any] = {}
    """Those that fit in JSON."""
    members: list["_Recorded"] = []
    """The exceptions of an `ExceptionGroup`."""


def write_exception(error: Exception) -> bytes:
    return msgspec.json.encode({"exception": _describe(error)})


def _describe(error: Exception) -> _Recorded:
    message = str(error).encode(errors="backslashreplace").decode()
    args, members = list(error.args), []
    if isinstance(error, ExceptionGroup):
        args, members = [error.message], [_describe(one) for one in error.exceptions]
    elif isinstance(error, OSError) and error.filename and len(args) == 2:
        # As its constructor takes them, which leaves the names out of `args`.
        args += [error.filename, None, error.filename2] if error.filename2 else [error.filename]
    return _Recorded(
        [_name(one) for one in type(error).__mro__ if issubclass(one, Exception)],
        message,
        args if is_plain(args) else [message],
        {name: value for name, value in vars(error).items() if is_plain(value)},
        members,
    )


def read_exception(value: Any) -> Exception:
    try:
        return _rebuild(msgspec.convert(value, _Recorded))
    except (msgspec.ValidationError, RecursionError) as error:
        return TapdeckError(f"the recorded exception is damaged ({error}). Record the tape again.")


def _rebuild(recorded: _Recorded) -> Exception:
    if members := [_rebuild(one) for one in recorded.members]:
        recorded = replace(recorded, args=[*recorded.args, members])
    loaded = {_name(one): one for one in _subclasses(Exception)}
    name = next(iter(recorded.types), "builtins.Exception")
    for base in filter(None, map(loaded.get, recorded.types)):
        with suppress(TypeError, ValueError):  # it cannot be extended, or needs other arguments
            if _name(base) == name and all("__str__" not in vars(one) for one in _own(base)):
                error_like_it = _instance(base, recorded)
                if str(error_like_it) == recorded.message:
                    return error_like_it
            return _instance(_stand_in(name, base, recorded.message), recorded)
    return _instance(_stand_in(name, Exception, recorded.message), recorded)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    if _STAND_IN not in vars(kind):
        yield kind
        for subclass in type.__subclasses__(kind):
            yield from _subclasses(subclass)


def _own(kind: type) -> list[type]:
    return [one for one in kind.__mro__ if one.__module__ != "builtins"]


def _stand_in(name: str, base: type[Exception], message: str) -> type[Exception]:
    """Return a subclass whose text is the recorded one, as its own may need attributes it lacks."""
    module, _, own_name = name.replace("\0", "").rpartition(".")
    fields = {
        _STAND_IN: True,
        "__module__": module,
        "__str__": lambda self: message,
        "__repr__": lambda self: f"{own_name}({', '.join(map(repr, self.args))})",
    }
    return type(own_name, (base,), fields)


def _instance(kind: type[Exception], recorded: _Recorded) -> Exception:
    built_in: Any = next(one for one in kind.__mro__ if one not in _own(kind) and one is not object)
    error: Exception = built_in.__new__(kind, *recorded.args)
    built_in.__init__(error, *recorded.args)
    vars(error).update((k, v) for k, v in recorded.attributes.items() if k[:2] != "__")
    return error
