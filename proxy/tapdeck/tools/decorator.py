"""`@tapdeck.tool`: puts a Python function on the tape."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from tapdeck.errors import SettingError
from tapdeck.tools.finding import find_proxy

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, ignore: str | Iterable[str] = ()) -> Callable[[F], F]: ...


def tool(
    function: Any = None, /, *, name: str | None = None, ignore: str | Iterable[str] = ()
) -> Any:
    """Record a function's calls, so that a replay answers them without running it.

        @tapdeck.tool
        def issue_refund(order: str, amount: float) -> dict: ...

    It may be sync or async. Outside tapdeck it runs as if it were not decorated. Its arguments and
    its result must fit in JSON. `ignore` names arguments to leave out, such as a framework's context
    or a client. Of `self` and `cls`, only the class's name is kept. `name` is the function's own by
    default.
    """
    if function is None:
        return partial(tool, name=name, ignore=ignore)
    if not inspect.isroutine(function):
        raise SettingError(
            f"@tapdeck.tool takes a function, not {type(function).__name__}. "
            "Put it directly above the `def`, below any other decorator."
        )
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if unknown := ignored - set(inspect.signature(function).parameters):
        raise SettingError(f"{function.__name__} has no argument {min(unknown)!r} to ignore")
    return _wrapped(cast(Callable[..., Any], function), name or function.__name__, ignored)


def _wrapped(function: Callable[..., Any], name: str, ignored: set[str]) -> Callable[..., Any]:
    def begin(url: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from tapdeck.tools.function_call import FunctionCall  # only needed under tapdeck

        return FunctionCall(url, name, function, ignored, args, kwargs)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        url = find_proxy()
        return begin(url, args, kwargs).run() if url else function(*args, **kwargs)

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        url = find_proxy()
        return await (begin(url, args, kwargs).run_async() if url else function(*args, **kwargs))

    return call_async if inspect.iscoroutinefunction(function) else call
