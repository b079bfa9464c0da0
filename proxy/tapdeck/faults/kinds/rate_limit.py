"""The `rate_limit` fault."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from tapdeck.errors import SettingError
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.error_answers import error_answer
from tapdeck.faults.quota import Quota
from tapdeck.faults.values import number
from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.wire.apis import error_dialect, or_default
from tapdeck.wire.http import Headers, without

_BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class RateLimit(Fault):
    """Enforce a quota, with 429s and accurate rate-limit headers.

    The quota starts full and refills continuously. A request is first charged one token for every
    four bytes of its body, and the charge is corrected when the answer reports its usage. For a
    tool, only `rpm` is allowed, and the only header sent is `Retry-After`.
    """

    kind = "rate_limit"
    example = "rate_limit:rpm=20,tpm=40000"
    targets = ("model", "tool")
    alters_answer = False

    rpm: Annotated[int | None, Key(number(1), "requests per minute")] = None
    tpm: Annotated[int | None, Key(number(1), "tokens per minute")] = None

    def __post_init__(self) -> None:
        if not (self.rpm or self.tpm):
            raise SettingError(f"rate_limit needs rpm, tpm or both, as in {self.example}.")

    def check_for_tools(self) -> None:
        if self.tpm:
            raise SettingError("rate_limit: a tool uses no tokens. Give rpm in place of tpm.")

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        exchange, now = context.exchange, time.monotonic()
        quotas = context.memory(self._quotas)
        cost = {"requests": 1, "tokens": len(exchange.request.body) // _BYTES_PER_TOKEN}
        tightest = max(quotas, key=lambda quota: quota.wait_for(cost[quota.unit], now))
        asked, limit = cost[tightest.unit], f"{tightest.per_minute} {tightest.unit} a minute"
        if (wait := tightest.wait_for(asked, now)) and context.fire(f"over the limit of {limit}"):
            never_fits = asked > tightest.per_minute
            problem = "Request too large" if never_fits else "Rate limit reached"
            refusal = error_answer(
                exchange,
                429,
                f"{problem}: the limit is {limit}, and this request needs {asked}.",
                retry_after=None if never_fits else wait,
            )
            return _with_headers(refusal, _headers(exchange, quotas, now))
        for quota in quotas:
            quota.charge(cost[quota.unit], now)
            if quota.unit == "tokens":
                exchange.cleanups.append(partial(_correct_charge, exchange, quota, cost["tokens"]))
        headers = _headers(exchange, quotas, now)
        return _with_headers(await source(exchange), headers)

    def _quotas(self) -> list[Quota]:
        quotas = [Quota("requests", self.rpm or 0), Quota("tokens", self.tpm or 0)]
        return [quota for quota in quotas if quota.per_minute]


def _headers(exchange: Exchange, quotas: list[Quota], now: float) -> Headers:
    if exchange.tool:
        return ()
    write = or_default(error_dialect(exchange.request)).errors.quota_headers
    return tuple(pair for quota in quotas for pair in write(quota.report(now, time.time())))


def _with_headers(answer: Answer, headers: Headers) -> Answer:
    others = without(answer.headers, *(name for name, _ in headers))
    return replace(answer, headers=others + headers)


def _correct_charge(exchange: Exchange, quota: Quota, estimate: int) -> None:
    usage = exchange.reply().usage
    if usage.input_tokens is not None:
        quota.charge(usage.input_tokens + (usage.output_tokens or 0) - estimate, time.monotonic())
