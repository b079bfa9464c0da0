"""Puts tapdeck in front of a real model server, `transformers serve`, and checks what it records.

It also asks the same small model to be a judge. The model is far too weak for that, and the check is
that tapdeck then gives a clear error or a verdict that it has read, and never a traceback.

Give it the `transformers` program of an environment that has torch, transformers[serving],
requests and pillow. The first run downloads the model, about 270 MB.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time

import openai

import tapdeck
from tapdeck_inspector import diagnose

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def ask(base_url: str, *, stream: bool) -> str:
    with openai.OpenAI(base_url=base_url, api_key="x", max_retries=0) as client:
        create, options = client.chat.completions.create, {"max_tokens": 24, "temperature": 0}
        if not stream:
            return create(model=MODEL, messages=QUESTION, **options).choices[0].message.content
        chunks = create(model=MODEL, messages=QUESTION, stream=True, **options)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def wait_for(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.5)
    sys.exit("the server did not start")


def check(base_url: str) -> bool:
    good = True
    with tapdeck.Proxy(base_url) as proxy:
        for stream in (False, True):
            direct, relayed = ask(base_url, stream=stream), ask(proxy.base_url, stream=stream)
            turn = proxy.calls[-1]
            call, same = turn.call, direct == relayed == turn.reply.message.text
            print(f"{stream=}: {call.outcome}, {call.chunks} chunks, {same=}, {relayed!r}")
            good &= same and call.outcome == "ok"
    return good


def judge(base_url: str) -> None:
    for answer in ("Paris.", "Berlin.", "I would rather not say."):
        log = [*QUESTION, {"role": "assistant", "content": answer}]
        with tempfile.TemporaryDirectory() as folder:
            try:
                found = diagnose(log, judge=MODEL, judge_url=base_url, db=f"{folder}/tapdeck.db")
            except tapdeck.TapdeckError as error:
                print(f"judging {answer!r}: {error}")
            else:
                print(f"judging {answer!r}: {found.status}, {found.judge}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transformers", nargs="?", default="transformers")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        parser.parse_args().transformers,
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with subprocess.Popen(command, env=os.environ | quiet, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(port)
            good = check(base_url := f"http://127.0.0.1:{port}/v1")
            judge(base_url)
            sys.exit(not good)
        finally:
            server.terminate()
