"""The loads. Every request is different from every other, as real ones are."""

import asyncio
import itertools
import json
import re
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import aiohttp

CHAT = "/v1/chat/completions"
HEADERS = {"Authorization": "Bearer sk-bench0123456789abcdef", "Content-Type": "application/json"}
SENT = re.compile(rb'"sent": ?(\d+)')
numbers = itertools.count(10_000)


def client(url: str) -> aiohttp.ClientSession:
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=300)
    return aiohttp.ClientSession(
        url, connector=connector, headers=HEADERS, timeout=timeout, raise_for_status=True
    )


def question(order: int | None = None, **fields: object) -> bytes:
    messages = [
        {"role": "system", "content": "You are a shop's support agent. Be brief."},
        {
            "role": "user",
            "content": f"Where is my order {order or next(numbers)}? It was due yesterday.",
        },
    ]
    return json.dumps({"model": "gpt-4o", "messages": messages, **fields}).encode()


async def small_calls(url: str, count: int, at_once: int = 32) -> None:
    async def worker(turns: Iterator[int]) -> None:
        for _ in turns:
            async with session.post(CHAT, data=question()) as response:
                await response.read()

    async with client(url) as session:
        turns = iter(range(count))
        await asyncio.gather(*(worker(turns) for _ in range(at_once)))


async def streams(url: str, count: int, chunks: int, gap: float) -> list[float]:
    """The milliseconds that each chunk took from the provider to the client."""
    delays: list[float] = []

    async def one(index: int) -> None:
        await asyncio.sleep(gap * index / count)
        headers = {"x-chunks": str(chunks), "x-gap": str(gap)}
        async with session.post(CHAT, data=question(stream=True), headers=headers) as response:
            async for line in response.content:
                if sent := SENT.search(line):
                    delays.append((time.monotonic_ns() - int(sent[1])) / 1e6)

    async with client(url) as session:
        await asyncio.gather(*map(one, range(count)))
    return delays


def source_text() -> Iterator[str]:
    """Python's own library, 4 kB at a time."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text = path.read_text(encoding="utf-8")
        yield from (text[start : start + 4000] for start in range(0, len(text) - 4000, 4000))


async def tool_loop(url: str, turns: int, heading: Callable[[int], str] | None = None) -> None:
    """With `heading`, the question is always the same, and each result starts with its text."""
    tools = [
        {"type": "function", "function": {"name": "read_file", "parameters": {"type": "object"}}}
    ]
    body, texts = (
        question(1 if heading else None, tools=tools).replace(b"}], ", b"}@], ", 1),
        itertools.cycle(source_text()),
    )
    head, _, tail = body.partition(b"@")
    async with client(url) as session:
        for turn in range(turns):
            async with session.post(CHAT, data=head + tail, headers={"x-tools": "1"}) as response:
                answer = (await response.json())["choices"][0]["message"]
            text = f"# {heading(turn) if heading else next(numbers)}\n{next(texts)}"
            result = {
                "role": "tool",
                "tool_call_id": answer["tool_calls"][0]["id"],
                "content": text,
            }
            head += f", {json.dumps(answer)}, {json.dumps(result)}".encode()
