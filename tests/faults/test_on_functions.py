"""What the caller of a decorated function gets from each fault, live and on replay."""

import tapdeck

GETS = {
    "tool_error:exception=TimeoutError,message=late": (TimeoutError, False),
    "error:status=503": (RuntimeError, False),
    "empty:": (None, False),
    "corrupt:": ("refu\ufffd\ufffd\ufffd", True),
    "truncate:": (ValueError, True),
    "drop:": (ConnectionResetError, True),
    "lost_answer:how=error": (TimeoutError, True),
    "crash:for=0": (ConnectionResetError, False),
}


def test_the_caller_gets_a_value_or_an_exception_and_the_tape_says_whether_it_ran(db):
    ran = []

    @tapdeck.tool
    def refund(order):
        ran.append(order)
        return "refunded"

    def outcome(order):
        try:
            return refund(order)
        except (OSError, RuntimeError, ValueError) as error:
            return type(error)

    orders = range(len(GETS))
    with tapdeck.Proxy("mock", db=db, tape="clean"):
        assert {outcome(order) for order in orders} == {"refunded"}
    ran.clear()
    faults = [f"{rule},on=tool,call={n}" for n, rule in enumerate(GETS, 1)]
    for options in ({"upstream": "mock"}, {"replay": "clean"}):
        with tapdeck.Proxy(db=db, faults=faults, **options) as proxy:
            got = [outcome(order) for order in orders]
            noted = [turn.call.injections[0].tool == "ran" for turn in proxy.calls]
        assert list(zip(got, noted, strict=True)) == list(GETS.values())
    assert ran == [order for order, (_, runs) in enumerate(GETS.values()) if runs]
