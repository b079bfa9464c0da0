"""How long replay takes to find a recording, on a tape of 100 calls and on one of 10,000."""

import asyncio
import json
import random
import statistics
import time

from tapdeck.pipeline import Answer, Exchange
from tapdeck.records import Recording
from tapdeck.sources.tape.index import RecordedTape, RecordingIndex
from tapdeck.sources.tape.source import Replay, TapeSource
from tapdeck.wire.http import Ending, Request, Response


def recording(text: str) -> Recording:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    request = Request(
        "POST", "/v1/chat/completions", "http://provider/v1/chat/completions", (), body
    )
    return Recording(
        0, "upstream", request, Response(200, "OK", (), b"{}", 0, ((0, 2),)), Ending.COMPLETE
    )


async def never(exchange: Exchange) -> Answer:
    raise AssertionError("a replay went live")


async def median_us(tape: list[Recording]) -> float:
    source, times = TapeSource(Replay(RecordingIndex([RecordedTape("bench", tape)])), never), []
    for one in random.Random(1).sample(tape, len(tape)):
        exchange, start = Exchange("bench", one.request, b""), time.perf_counter()
        answer = await source(exchange)
        times.append(time.perf_counter() - start)
        exchange.end(Ending.COMPLETE)
        assert answer.status == 200
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    print("| Requests | 100 calls | 10,000 calls |\n|---|--:|--:|")
    for title, text in (("all different", "Where is order {}?"), ("all the same", "Any news?")):
        tapes = ([recording(text.format(n)) for n in range(size)] for size in (100, 10_000))
        print(f"| {title} |", *(f"{asyncio.run(median_us(tape)):.0f} µs |" for tape in tapes))
