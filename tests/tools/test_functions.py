"""`@tapdeck.tool`."""

import asyncio
import dataclasses
import inspect
import json
import subprocess
import sys
from collections import deque

import pydantic
import pytest

import tapdeck
from tapdeck import Proxy, TapdeckError
from tapdeck.server.problems import find_problems
from tapdeck.tools.exceptions import read_exception, write_exception
from tapdeck.tools.values import write_arguments
from tests.support.client import chat, send


def failures(proxy):
    return [problem.message for problem in find_problems(proxy._server) if problem.fails]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(ran):
    @tapdeck.tool(ignore="client")
    def refund(order: str, amount: float = 1, client=None):
        """Give money back."""
        ran.append(order)
        if order == "gone":
            raise KeyError(order)
        return {"refunded": amount}

    return refund


def test_outside_tapdeck_nothing_changes(refund, ran):
    assert refund(object) == {"refunded": 1} and ran == [object]
    assert (refund.__name__, refund.__doc__) == ("refund", "Give money back.")
    assert list(inspect.signature(refund).parameters) == ["order", "amount", "client"]


def test_a_replay_returns_and_raises_without_running_the_function(refund, ran, tmp_path):
    tape = tmp_path / "t.tape"
    for options in ({"upstream": "mock"}, {"replay": tape}):
        with Proxy(**options) as proxy:
            assert refund("A", 2.5, client=object()) == {"refunded": 2.5}
            with pytest.raises(KeyError, match=r"^'gone'$"):
                refund(order="gone")
            assert [(t.call.outcome, t.reply.message.text) for t in proxy.calls] == [
                ("ok", '{"refunded":2.5}'),
                ("tool_error", "KeyError: 'gone'"),
            ]
            proxy.export(tape)
    with Proxy(replay=tape) as proxy:
        with pytest.raises(TapdeckError, match=r"(?s)differs in amount.*--live-tools refund"):
            refund("A", 3)
        assert failures(proxy) == ["1 request could not be replayed"]
    assert ran == ["A", "gone"]
    with Proxy(replay=tape, live_tools="ref*", strict=True) as proxy:
        assert refund("B") == {"refunded": 1} and failures(proxy) == []


async def test_async_functions_run_side_by_side_and_can_time_out(db):
    both = asyncio.Barrier(2)

    @tapdeck.tool
    async def meet(who):
        await both.wait()
        return who

    for options in ({"tape": "t"}, {"replay": "t"}):
        async with Proxy("mock", db=db, **options) as proxy:
            assert await asyncio.gather(meet("a"), meet("b")) == ["a", "b"]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(meet("alone"), 0.1)
            assert [turn.call.outcome for turn in proxy.calls] == ["ok", "ok", "client_dropped"]


@dataclasses.dataclass
class Parcel:
    at: tuple[int, int]


class Order(pydantic.BaseModel):
    id: int


def test_an_annotated_result_comes_back_as_its_type(db):
    @tapdeck.tool
    def look(order: Order, tags) -> tuple[Parcel, list[Order]]:
        return Parcel((1, 2)), [order]

    for options in ({"tape": "t"}, {"replay": "t"}):
        with Proxy("mock", db=db, **options):
            assert look(Order(id=3), {"b", "a"}) == (Parcel((1, 2)), [Order(id=3)])


@pytest.mark.parametrize("value", [object(), (1, 2), {1: "a"}, float("nan"), b"x", "\ud800"])
def test_a_result_that_would_not_come_back_the_same_fails_the_run(value):
    with Proxy("mock") as proxy:
        with pytest.raises(TapdeckError, match="its result is not JSON"):
            tapdeck.tool(name="odd")(lambda: value)()
        assert "the tool odd" in failures(proxy)[0]


def test_an_argument_that_is_not_json_is_named_before_the_function_runs(refund, ran):
    with Proxy("mock"), pytest.raises(TapdeckError, match="ignore='amount'"):
        refund("A", object())
    assert ran == []


def test_a_lost_answer_is_a_broken_connection_after_the_function_has_run(refund, ran):
    with Proxy("mock", faults="lost_answer"), pytest.raises(ConnectionResetError):
        refund("A")
    assert ran == ["A"]


def test_a_tool_that_goes_round_a_replay_fails_the_run(refund, db):
    @tapdeck.tool
    def outer():
        return tapdeck.tool(name="inner")(lambda: 1)()

    def agent(proxy, refund):
        outer()
        refund("A")
        send(proxy.url, body=chat("Refunded."))

    with Proxy("mock", db=db, tape="t") as proxy:
        agent(proxy, refund)
    with Proxy(replay="t", db=db, strict=True) as proxy:
        agent(proxy, refund)
        assert failures(proxy) == []
    with Proxy(replay="t", db=db) as proxy:
        agent(proxy, refund.__wrapped__)
        (failure,) = failures(proxy)
        assert "refund is on the tape but never came through" in failure


class Declined(ValueError):
    made = 0

    def __init__(self, card, *, code):
        Declined.made += 1
        self.card, self.code = card, code

    def __str__(self):
        return f"{type(self.card).__name__} declined"


def invalid():
    try:
        Order(id="x")
    except pydantic.ValidationError as error:
        return error


@pytest.mark.parametrize(
    ("error", "caught_as"),
    [
        (Declined(object(), code=51), Declined),
        (FileNotFoundError(2, "No such file", "a.txt"), FileNotFoundError),
        (subprocess.CalledProcessError(3, ["ls"]), subprocess.CalledProcessError),
        (json.JSONDecodeError("Bad", "{", 0), json.JSONDecodeError),
        (UnicodeDecodeError("ascii", b"\xff", 0, 1, "bad"), UnicodeError),
        (ExceptionGroup("several", [ValueError()]), Exception),
        (invalid(), ValueError),
    ],
)
def test_a_replayed_exception_reads_and_is_caught_as_the_real_one(error, caught_as):
    made = Declined.made
    again = read_exception(json.loads(write_exception(error))["exception"])
    assert isinstance(again, caught_as) and Declined.made == made
    assert (type(again).__name__, str(again)) == (type(error).__name__, str(error))
    assert getattr(again, "code", None) == getattr(error, "code", None)


@pytest.mark.parametrize(
    "name", ["antigravity.Error", "os.system", "builtins.SystemExit", "", "\0"]
)
def test_a_tape_cannot_import_or_call_anything(name):
    error = read_exception({"types": [name], "message": "m", "args": ["true"]})
    assert type(error).__bases__ == (Exception,) and "antigravity" not in sys.modules


def test_a_replayed_exception_keeps_its_file_names_and_its_members():
    inner = OSError(18, "Cross-device link", "a", None, "b")
    error = ExceptionGroup("outer", [ExceptionGroup("inner", [inner]), KeyError("k")])
    again = read_exception(json.loads(write_exception(error))["exception"])
    assert repr(again) == repr(error)
    moved = again.exceptions[0].exceptions[0]
    assert (moved.errno, moved.filename, moved.filename2) == (18, "a", "b")


def test_a_method_of_one_class_does_not_pass_for_that_of_another(db):
    class Card:
        @tapdeck.tool
        def pay(self, amount):
            return type(self).__name__

    class Voucher(Card):
        pass

    with Proxy("mock", db=db, tape="t"):
        Card().pay(1)
    with Proxy(db=db, replay="t"):
        with pytest.raises(TapdeckError, match="differs in self"):
            Voucher().pay(1)
        assert Card().pay(1) == "Card"


def test_a_function_in_a_child_process_finds_the_proxy_without_the_variable(db):
    code = "import tapdeck; tapdeck.tool(name='refund')(lambda: print('ran'))()"
    for options, printed in (({"tape": "t"}, b"ran\n"), ({"replay": "t"}, b"")):
        with Proxy("mock", db=db, **options):
            assert subprocess.check_output([sys.executable, "-c", code]) == printed


def test_a_tool_that_ends_the_run_cannot_go_round_a_replay_either(refund, db):
    with Proxy("mock", db=db, tape="t") as proxy:
        send(proxy.url)
        refund("A")
    with Proxy(replay="t", db=db) as proxy:
        assert failures(proxy) == []
        send(proxy.url)
        refund.__wrapped__("A")
        (failure,) = failures(proxy)
        assert "refund is on the tape but never came through" in failure


@dataclasses.dataclass
class Range:
    limit: float | None


class Query(pydantic.BaseModel):
    limit: float | None
    extra: dict


@pytest.mark.parametrize(
    "holding",
    [
        lambda number: number,
        lambda number: {"limits": [(number, None)], "tags": {"b", "a"}},
        Range,
        lambda number: Query(limit=number, extra={}),
        lambda number: Query(limit=None, extra={"limit": number}),
        lambda number: Query(limit=None, extra={"limits": {number}}),
        lambda number: Query(limit=None, extra={"limits": deque([number])}),
    ],
)
def test_numbers_that_json_lacks_are_written_apart(holding):
    numbers = float("inf"), float("-inf"), float("nan"), None
    assert len({write_arguments({"a": holding(one)}) for one in numbers}) == 4


def test_a_model_with_a_set_of_models_and_a_none_can_be_an_argument():
    class Tag(pydantic.BaseModel, frozen=True):
        name: str

    class Search(pydantic.BaseModel):
        tags: set[Tag]
        limit: int | None = None

    written = write_arguments({"a": Search(tags={Tag(name="new")})})
    assert written == b'{"a":{"tags":[{"name":"new"}],"limit":null}}'


def test_a_replay_does_not_answer_one_infinity_with_another(tmp_path):
    show = tapdeck.tool(lambda limit: str(limit), name="show")
    with Proxy(upstream="mock") as proxy:
        show(float("inf"))
        proxy.export(tape := tmp_path / "t.tape")
    with Proxy(replay=tape):
        for other in (float("-inf"), float("nan"), None, "inf"):
            with pytest.raises(TapdeckError, match="miss for a run of the tool show"):
                show(other)
        assert show(float("inf")) == "inf"
