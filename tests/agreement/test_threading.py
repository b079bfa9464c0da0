"""A guard's conversation is the one that the store shows."""

import pytest

from tapdeck import Proxy
from tests.support.client import chat, send

ATTEMPTS = {
    "retries that the SDK counts": [{"x-stainless-retry-count": str(n)} for n in range(3)],
    "a retry after an error": [{"x-tapdeck-fault": "error"}, {}],
    "a retry after a cut": [{"x-tapdeck-fault": "drop:at=text"}, {}],
    "a retry after half an answer": [{"x-tapdeck-fault": "truncate:at=text"}, {}],
    "the same question from three users": [{}, {}, {}],
}


@pytest.mark.parametrize("attempts", ATTEMPTS)
def test_max_calls_1_refuses_just_the_calls_that_do_not_begin_a_conversation(attempts):
    with Proxy("mock", max_calls=1) as proxy:
        for headers in ATTEMPTS[attempts]:
            send(proxy.url, body=chat("Hi", stream=True), headers=headers)
            calls = [turn.call for turn in proxy.calls]
    continued = [call.conversation != call.id for call in calls]
    assert [call.outcome == "refused" for call in calls] == continued
    assert any(continued) == ("retr" in attempts)
