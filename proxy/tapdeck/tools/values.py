"""Writes a function's arguments and its result as JSON, and reads the result back.

A replay must return what the function did, so a result is stored only if it comes back equal. Plain
JSON values do. A tuple, a dataclass or a pydantic model does if the function's return annotation
names its type. The type always comes from that annotation, and never from the tape.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import isfinite
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any, get_type_hints

import msgspec

from tapdeck.errors import TapdeckError


class NotJson(Exception):
    """A value that a tape cannot hold. The message names it, and says what to do."""


def _plain(value: Any) -> Any:
    if isinstance(value, PathLike):
        return fspath(value)
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _typed(wanted: Any, value: Any) -> Any:
    if hasattr(wanted, "model_validate"):
        return wanted.model_validate(value)
    if isinstance(wanted, type) and issubclass(wanted, PurePath):
        return wanted(value)
    raise TypeError(f"{wanted} cannot be made from JSON")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_plain, order="deterministic").encode
_CANNOT = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


def write_arguments(arguments: dict[str, Any]) -> bytes:
    fields = {}
    for name, value in arguments.items():
        try:
            fields[name] = msgspec.Raw(_write_argument(value))
        except _CANNOT as error:
            raise NotJson(
                f"its argument {name} is not JSON, as {_reason(error)}. "
                f"To leave it out, write @tapdeck.tool(ignore={name!r})."
            ) from None
    return _encode(fields)


def _write_argument(value: Any) -> bytes:
    # Sets come in another order in each process.
    encode = _encode_sorted if _has_a_set(value) else _encode
    data = encode(value)
    if b"null" not in data:
        return data
    plain = msgspec.to_builtins(
        value,
        builtin_types=(msgspec.Raw,),
        enc_hook=_plain_with_floats,
        order="deterministic" if encode is _encode_sorted else None,
    )
    named = _encode(_name_floats(plain, plain))
    return named if b'"$float"' in named else data


def _plain_with_floats(value: Any) -> Any:
    """Where a field is not declared as a float, pydantic has already put None in place of `inf`."""
    if hasattr(type(value), "model_dump"):
        with suppress(TypeError):  # pydantic can dump a set of models only as JSON
            return _name_floats(_plain(value), value.model_dump(by_alias=True))
    return _plain(value)


def _name_floats(plain: Any, original: Any) -> Any:
    """JSON would have null for `inf`, `-inf` and `nan`, so write each as in `{"$float": "inf"}`."""
    if isinstance(original, float) and not isfinite(original):
        return {"$float": str(original)}
    if isinstance(plain, dict) and isinstance(original, dict) and len(plain) == len(original):
        return dict(zip(plain, map(_name_floats, plain.values(), original.values()), strict=True))
    if isinstance(plain, list) and isinstance(original, set | frozenset):  # their orders may differ
        odd = sorted(str(one) for one in original if isinstance(one, float) and not isfinite(one))
        return [*plain, *({"$float": name} for name in odd)]
    both_lists = isinstance(plain, list | tuple) and isinstance(original, list | tuple | deque)
    if both_lists and len(plain) == len(original):
        return type(plain)(map(_name_floats, plain, original))
    return plain


def _has_a_set(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_a_set, value.values() if isinstance(value, dict) else value))
    return isinstance(value, set | frozenset)


def write_result(result: Any, function: Callable[..., Any]) -> bytes:
    reason = f"a value of type {type(result).__name__} would not come back the same"
    try:
        if is_plain(result):
            return _encode({"result": result})
        data = _encode({"result": result, "annotated": True})
    except _CANNOT as error:
        reason = _reason(error)
    else:
        with suppress(TapdeckError, *_CANNOT):
            again = read_result(read_answer(data), function)
            if type(again) is type(result) and again == result:
                return data
    raise NotJson(
        f"its result is not JSON, as {reason}. Return dicts with text keys, lists, text and "
        "numbers, or name the result's type in the function's return annotation."
    )


def is_plain(value: Any) -> bool:
    """Return whether a value comes back from JSON equal, and of the same type."""
    try:
        again = msgspec.json.decode(msgspec.json.encode(value))
        return type(again) is type(value) and bool(again == value)
    except _CANNOT:
        return False


def read_answer(data: bytes) -> dict[str, Any]:
    """Return the proxy's answer. A damaged one raises what a client that parsed it would."""
    try:
        answer = msgspec.json.decode(data, type=dict[str, Any])
    except msgspec.MsgspecError as error:
        raise ValueError(f"the tool's answer is not valid JSON: {error}") from None
    return answer


def read_result(answer: dict[str, Any], function: Callable[..., Any]) -> Any:
    result = answer.get("result")
    if not answer.get("annotated"):
        return result
    try:
        wanted = get_type_hints(function).get("return", Any)
        return msgspec.json.decode(_encode(result), type=wanted, dec_hook=_typed)
    except (NameError, *_CANNOT) as error:
        raise TapdeckError(
            f"the recorded result of {function.__name__} does not fit its return annotation "
            f"({error}). Record the tape again."
        ) from None


def _reason(error: Exception) -> str:
    return "it contains itself" if isinstance(error, RecursionError) else str(error).rstrip(".")
