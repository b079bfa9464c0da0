"""How far the sizes that `tapdeck context` gives are from the truth.

    python scripts/measure_context.py traffic FOLDER
    python scripts/measure_context.py runs FOLDER TOKENIZER
    python scripts/measure_context.py scale

`traffic` takes JSON files of recorded `exchanges`, and sets the bare estimate of each prompt
against the usage that its provider reported. No provider reports the size of a single part. So
`runs` takes JSON files of OpenAI-style `messages`, makes a tape of each whose usage comes from a
real tokenizer, and sets each part against that tokenizer's count. It needs the package
`tokenizers<1`, and TOKENIZER is a model's name on Hugging Face. `scale` times the command's work on
made-up runs of 200 and 2,000 turns.
"""

import base64
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from tapdeck.records import Recording, Turn
from tapdeck.store import Filter, Store
from tapdeck.wire.http import Ending, Request, Response
from tapdeck.wire.tokens import estimate_tokens
from tapdeck_inspector.analysis.additions import provider_holds_history
from tapdeck_inspector.analysis.context import RunContext
from tapdeck_inspector.analysis.context.pieces import hosted_tools
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.analysis.stats import spread
from tapdeck_inspector.summaries import json_text

LEAST = 100
"""Tokens. In a smaller prompt or part, the markup around it outweighs the text."""
Errors = defaultdict[str, list[float]]


def body_of(message: dict[str, Any]) -> bytes:
    text: str = message.get("body") or ""
    return text.encode() or base64.b64decode(message.get("body_base64", ""))


def recordings_of(exchanges: Iterable[dict[str, Any]]) -> Iterator[Recording]:
    for n, exchange in enumerate(exchanges):
        asked, got = exchange["request"], exchange["response"]
        url, body = urlsplit(asked["url"]), body_of(asked)
        target = f"{url.path}?{url.query}" if url.query else url.path
        request = Request(asked["method"], target, asked["url"], (), body)
        response = Response(got["status"], "", tuple(got["headers"].items()), body_of(got))
        yield Recording(1.8e9 + n, "import", request, response, Ending.COMPLETE, 1000)


def turns_of(exchanges: Iterable[dict[str, Any]]) -> list[Turn]:
    with Store.in_memory() as store:
        store.add("run", recordings_of(exchanges))
        return store.turns()


def documents(folder: str) -> Iterator[dict[str, Any]]:
    for path in sorted(Path(folder).rglob("*.json")):
        yield json.loads(path.read_text(encoding="utf-8"))


def without_usage(turns: Iterable[Turn]) -> Run:
    return Run(replace(turn, call=replace(turn.call, input_tokens=None)) for turn in turns)


def traffic(folder: str, errors: Errors) -> None:
    for document in documents(folder):
        turns = turns_of(document["exchanges"])
        report, blind = RunContext(Run(turns)).report(), RunContext(without_usage(turns))
        assert sum(part.carried_tokens for part in report.parts) == report.input_tokens
        for turn in turns:
            prompt, reported = turn.prompt, turn.call.input_tokens or 0
            unseen = hosted_tools(prompt) or provider_holds_history(prompt)
            if unseen or any(message.attachments for message in prompt.history):
                continue
            if reported >= LEAST and turn.call.kind == "model" and len(prompt.history):
                window = blind.window(turn.call.id)
                assert window
                kind = "with tools" if prompt.tools else "without tools"
                errors[f"a whole prompt {kind}"].append(window.tokens / reported)


def runs(folder: str, tokenizer: str, errors: Errors) -> None:
    from tokenizers import Tokenizer  # type: ignore[import-not-found]

    encoder = Tokenizer.from_pretrained(tokenizer)

    def count(message: dict[str, Any]) -> int:
        asked = (json.dumps(call["function"]) for call in message.get("tool_calls") or ())
        return 5 + len(encoder.encode(" ".join([message.get("content") or "", *asked])))

    for document in documents(folder):
        messages = document["messages"]
        turns = turns_of(exchanges_of(messages, count))
        for name, run in (("with usage", Run(turns)), ("without", without_usage(turns))):
            context = RunContext(run)
            window = context.window(turns[-1].call.id)
            assert window
            for share, message in zip(window.shares, messages, strict=False):
                if (true := count(message)) >= LEAST:
                    part = context.parts[share.part]
                    errors[f"{part.kind}, {name}"].append(part.tokens / true)


def exchanges_of(
    messages: list[dict[str, Any]], count: Callable[[dict[str, Any]], int]
) -> Iterator[dict[str, Any]]:
    used = 0
    for index, message in enumerate(messages):
        size = count(message)
        if message["role"] == "assistant" and index and messages[index - 1]["role"] != "assistant":
            usage = {
                "prompt_tokens": used,
                "completion_tokens": size,
                "prompt_tokens_details": {"cached_tokens": 0},
            }
            answer = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
            body = json.dumps({"model": "gpt-5", "messages": messages[:index]})
            yield {
                "request": {"method": "POST", "url": "http://m/v1/chat/completions", "body": body},
                "response": {"status": 200, "headers": {}, "body": json.dumps(answer)},
            }
        used += size


def scale() -> None:
    """Every call misses the cache, which is the slow case: each is compared with the one before."""
    for turns in (200, 2000):
        messages: list[dict[str, Any]] = [{"role": "user", "content": "Read every file. " * 300}]
        for n in range(turns):
            asked = {"id": f"c{n}", "function": {"name": "read", "arguments": f'{{"n": {n}}}'}}
            messages.append({"role": "assistant", "tool_calls": [asked]})
            messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": f"line {n} " * 30})
        with Store.in_memory() as store:
            store.add("run", recordings_of(exchanges_of(messages, lambda m: len(str(m)) // 3)))
            times = []
            for _ in range(5):
                estimate_tokens.cache_clear()
                start = time.process_time()
                json_text(RunContext(Run(store.turns(Filter(tape="run")))).report())
                times.append(time.process_time() - start)
        print(f"{turns:5} turns: {min(times) * 1000:.0f} ms of CPU, the best of 5")


def main() -> None:
    errors: Errors = defaultdict(list)
    match sys.argv[1:]:
        case ["traffic", folder]:
            traffic(folder, errors)
        case ["runs", folder, tokenizer]:
            runs(folder, tokenizer, errors)
        case ["scale"]:
            scale()
            return
        case _:
            raise SystemExit(__doc__)
    print(f"{'':40}{'count':>6}{'median error':>14}{'p95':>6}{'median bias':>13}")
    for name, ratios in sorted(errors.items()):
        off, bias = spread(abs(ratio - 1) for ratio in ratios), spread(ratios)
        assert off
        assert bias
        print(f"{name:40}{off.count:6}{off.p50:14.1%}{off.p95:6.0%}{bias.p50 - 1:+13.0%}")


if __name__ == "__main__":
    main()
