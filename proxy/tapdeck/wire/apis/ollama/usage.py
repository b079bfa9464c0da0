"""Token counts as Ollama's own API reports them, in the last line of an answer."""

from tapdeck.wire.lenient import Object, as_count
from tapdeck.wire.model import Usage


def read_usage(line: Object) -> Usage:
    return Usage(as_count(line.get("prompt_eval_count")), as_count(line.get("eval_count")))
