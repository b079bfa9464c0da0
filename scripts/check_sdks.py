"""Checks Bedrock, Cohere's chat and Gemini Interactions with their real SDKs, streamed and not.

Usage: check_sdks.py [API...]

Run it in an environment that has tapdeck, `boto3`, `anthropic`, `cohere` and `google-genai`. A tool
loop is recorded, replayed with another id, given each kind of fault, and drilled. The model is
always the mock.
"""

import logging
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from sdk_loops import APIS, ask

import tapdeck

AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "made-up",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
}
ROUTES = ("bedrock", "anthropic-bedrock", "cohere", "gemini")
SHIPPED = "status is shipped"
THROTTLED = "TooManyRequestsError|RateLimitError|ThrottlingException"
# For each fault: the first call's outcome, and words from the answer or the name of the exception.
FAULTS = {
    "latency:delay=1ms": ("ok", SHIPPED),
    "slow:gap=1ms": ("ok", SHIPPED),
    "stall:delay=10ms": ("ok", SHIPPED),
    "split:bytes=7": ("ok", SHIPPED),
    "max_connections": ("ok", f"answer|{THROTTLED}"),
    "rate_limit:rpm=1": ("ok", THROTTLED),
    "drop": ("dropped", "ReadError|APIConnectionError|ConnectionClosedError|ProtocolError"),
    "truncate": ("truncated|malformed", "Unfinished|ApiError|ValidationError|JSONDecodeError"),
    "stream_error": ("stream_error", "Unfinished|TypeError|EventStreamError|APIStatusError"),
    "corrupt": ("malformed", "Error|Unfinished"),
    "empty": ("ok", "answer ''"),
    "unknown_tool": ("ok", "LookupError"),
    "bad_arguments": ("ok", "JSONDecodeError|AttributeError|KeyError"),
    "repeat_tool_call:times=1": ("ok", f"{SHIPPED}. The get_order tool says"),
    "tool_result:text=disk full": ("ok", "disk full"),
    "error:type=auth": ("http_error", "Unauthorized|BadRequest|PermissionDenied|ClientError"),
    "error:type=quota": ("http_error", THROTTLED),
    "error:type=context_length": ("http_error", "BadRequestError|ValidationException"),
    "error:type=overloaded": ("http_error", "ServiceUnavailable|InternalServerError"),
    "error:status=404": ("http_error", "NotFound"),
    "error:status=500": ("http_error", "InternalServer"),
}


def fault_problems(api: str, stream: bool) -> Iterator[str]:
    for fault, (outcomes, expected) in FAULTS.items():
        with tapdeck.Proxy(upstream="mock", faults=fault) as proxy:
            try:
                result = f"answer {ask(api, stream, 'A-1042', proxy.url)!r}"
            except Exception as error:  # noqa: BLE001  (which one it is, is what is checked)
                result = type(error).__name__
        outcome = proxy.calls[0].call.outcome
        if outcome not in outcomes.split("|") or not any(e in result for e in expected.split("|")):
            yield f"{fault} gave the outcome {outcome} and {result}"


def replay_problems(api: str, stream: bool, tape: Path) -> Iterator[str]:
    with tapdeck.Proxy(upstream="mock") as provider:
        upstreams = ["mock", *(f"{name}={provider.url}/{name}" for name in ROUTES)]
        with tapdeck.Proxy(upstream=upstreams) as proxy:
            ask(api, stream, str(uuid.uuid4()), proxy.url)
            proxy.export(tape)
    with tapdeck.Proxy(replay=tape) as proxy:
        order = str(uuid.uuid4())
        if order not in (answer := ask(api, stream, order, proxy.url)):
            yield f"the replay does not have the new id: {answer}"


def drill_problems(api: str, way: str, home: str) -> Iterator[str]:
    """The agent gets only the variables that tapdeck sets, and must notice every cut answer."""
    faults = ("truncate", "stream_error", "error:status=500")
    drill = subprocess.run(
        [
            *(sys.executable, "-m", "tapdeck_inspector", "drill", "--upstream=mock", "--offline"),
            *(f"--db={home}/a.db", *(f"--fault={fault}" for fault in faults)),
            *("--", sys.executable, "-m", "sdk_loops", api, way),
        ],
        env={"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(sys.path), "HOME": home}
        | AWS,
        cwd=home,
        capture_output=True,
        text=True,
        check=False,
    )
    retries = (api, way) != ("cohere", "streamed")  # that SDK does not retry a streamed call
    if f"6 cells: {'4 failed, 2 recovered' if retries else '6 failed'}" not in drill.stdout:
        yield f"the drill said:\n{drill.stdout}{drill.stderr}"


def main() -> int:
    logging.disable(logging.WARNING)  # Cohere's SDK logs each event that it skips
    os.environ.update(AWS)
    failed = False
    for api, way in product(sys.argv[1:] or APIS, ("whole", "streamed")):
        with tempfile.TemporaryDirectory() as home:
            problems = [
                *replay_problems(api, way == "streamed", Path(home, "run.tape")),
                *fault_problems(api, way == "streamed"),
                *drill_problems(api, way, home),
            ]
        print(
            f"{api}, {way}:", "\n  ".join(["failed", *problems]) if problems else "ok", flush=True
        )
        failed |= bool(problems)
    return failed


if __name__ == "__main__":
    sys.exit(main())
