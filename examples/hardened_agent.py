"""The naive agent with what a drill asks for. Each numbered comment is one change.

tapdeck drill --upstream mock -- python examples/hardened_agent.py
tapdeck drill --upstream mock -- python examples/hardened_agent.py "Refund A-1042"
"""

import json
import os
import random
import sys
import time
import uuid

import openai
from shop import MODEL, QUESTION, SYSTEM, TOOLS, get_order, issue_refund

ATTEMPTS, STEPS = 4, 8
# 1. A timeout, which is for each read: the default is ten minutes. A reasoning model needs more.
# 2. Retries in one layer only. The SDK's end once a stream has begun, so they are done below.
client = openai.OpenAI(timeout=float(os.environ.get("AGENT_TIMEOUT", "5")), max_retries=0)


class Unusable(Exception):
    """The status was 200, but there is no answer to go on with."""


def ask_once(messages):
    text, calls, finish_reason = "", {}, None
    with client.chat.completions.create(
        model=MODEL, messages=messages, tools=TOOLS, stream=True
    ) as stream:
        for chunk in stream:
            for choice in chunk.choices:
                finish_reason = choice.finish_reason or finish_reason
                text += choice.delta.content or ""
                for part in choice.delta.tool_calls or []:
                    call = calls.setdefault(
                        part.index, {"id": part.id, "name": "", "arguments": ""}
                    )
                    call["name"] += part.function.name or ""
                    call["arguments"] += part.function.arguments or ""
    # 3. The SDK raises nothing for a stream that just stops, nor for an answer with nothing in it.
    if finish_reason is None:
        raise Unusable("the stream ended before the answer did")
    if not (text or calls):
        raise Unusable("the answer is empty")
    return text, list(calls.values())


def ask(messages):
    for attempt in range(1, ATTEMPTS + 1):
        # 4. Backoff with jitter, so that clients which failed together do not return together.
        wait = 0.25 * 2**attempt * random.uniform(0.5, 1)
        try:
            return ask_once(messages)
        except openai.APIStatusError as error:
            # 5. Waiting does not cure a 400 or a 401. If the provider names a wait, keep to it.
            if error.status_code not in (408, 409, 429) and error.status_code < 500:
                sys.exit(f"the provider refused the call: {error.message}")
            told = error.response.headers.get("retry-after", "")
            wait, problem = max(wait, int(told) if told.isdecimal() else 0), error
        # 6. A broken stream. What it raises differs between versions of the SDK, and `ask_once`
        # does nothing but talk to the provider, so any failure of it is worth another attempt.
        except Exception as error:  # noqa: BLE001
            problem = error
        print(f"attempt {attempt} failed: {problem!r}", file=sys.stderr)
        if attempt < ATTEMPTS:
            time.sleep(wait)
    sys.exit("the model did not answer")


def refund(order_id):
    # 7. A call whose answer was lost may have paid. With one key for all attempts, it pays once.
    key = str(uuid.uuid4())
    try:
        return issue_refund(order_id, idempotency_key=key)
    except ConnectionError:
        return issue_refund(order_id, idempotency_key=key)


def use_tool(function):
    # 8. The model wrote these arguments, so tell the model what is wrong with them.
    tool = {"get_order": get_order, "issue_refund": refund}.get(function["name"])
    if tool is None:
        return "Error: the only tools are get_order and issue_refund."
    try:
        return tool(**json.loads(function["arguments"]))
    except (ValueError, TypeError) as error:
        return f"Error: the arguments are not valid ({error}). Call the tool again."
    # 9. Tell it too when a tool fails. An empty result would read as a success.
    except (OSError, RuntimeError) as error:
        return f"Error: the tool failed ({error}). It may or may not have taken effect."


def answer(messages):
    # 10. A limit on steps, in case the model never stops calling tools.
    for _ in range(STEPS):
        text, calls = ask(messages)
        if not calls:
            messages.append({"role": "assistant", "content": text})
            return text
        asked = [{"id": call.pop("id"), "type": "function", "function": call} for call in calls]
        messages.append({"role": "assistant", "content": text, "tool_calls": asked})
        for call in asked:
            result = use_tool(call["function"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    sys.exit(f"no answer after {STEPS} steps")


messages = [SYSTEM]
for question in sys.argv[1:] or [QUESTION]:
    messages.append({"role": "user", "content": question})
    print(answer(messages))
