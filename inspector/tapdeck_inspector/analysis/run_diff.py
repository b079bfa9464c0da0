"""Puts into words how a pair of calls from two runs differs."""

from typing import Literal

from msgspec.structs import replace

from tapdeck.comparison import Comparison, Pair
from tapdeck.records import Call, Turn
from tapdeck.wire.model import Message, Prompt
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.additions import new_messages
from tapdeck_inspector.analysis.diff import Change, message_changes, setup_changes, show
from tapdeck_inspector.summaries import turn_title


class RequestChanges:
    """Finds the changes in requests. Each is given once, although later requests repeat it."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._seen: set[object] = set()

    def find(
        self, pair: Pair, later: Call, added: tuple[int, int], *, parted: bool
    ) -> list[Change]:
        """`added` counts each request's new messages. `parted` says that their parents differed."""
        # Replay decides whether anything new differs. The prompts then say it more readably.
        keyed = {
            (later.conversation or later.id, one.field, one.recorded, one.asked): one
            for one in pair.fields or ()
        }
        fields = [one for key, one in keyed.items() if key not in self._seen]
        self._seen.update(keyed)
        if parted:  # then the answers that the history repeats have been reported
            fields = [one for one in fields if one.role != "answer"]
        if not fields:
            return []
        before, after = self._comparison.prompts(pair)
        setup = [_as_later(pair, change) for change in setup_changes(before, after)]
        changes = [one for one in setup if one.before != one.after and one not in self._seen]
        repeated = len(changes) < sum(one.before != one.after for one in setup)
        self._seen.update(setup)
        old = [Message(m.role, pair.as_later(show(m))) for m in _last(before, added[0])]
        new = [Message(m.role, show(m)) for m in _last(after, added[1])]
        changes += message_changes(old, new, len(after.history) - len(new))
        if changes or repeated:
            return changes
        # It is in something that a prompt leaves out, such as an image's bytes or the path.
        return [Change("parameter", "changed", f.field, f.recorded, f.asked) for f in fields]


def added_messages(turn: Turn, parent: Turn | None) -> int:
    """Count the messages that a request adds after its parent's answer."""
    if parent is None:
        return len(turn.prompt.history)
    return len(new_messages(parent.prompt, parent.reply, turn.prompt)[0])


def answer_changes(pair: Pair, a: Turn, b: Turn) -> list[Change]:
    if not pair.same_ending:
        name = f"outcome of {turn_title(b)}" if b.tool else "outcome"
        return [Change("answer", "changed", name, _ending(a.call), _ending(b.call))]
    if pair.answers is None:
        return []
    before, after = pair.as_later(_said(a)), _said(b)
    if before == after:  # it is in something else, such as a citation or an embedding
        before, after = pair.answers
    name = f"result of {turn_title(b)}" if b.tool else ""
    return [Change("answer", "changed", name, before, after)]


def lone_call(turn: Turn, change: Literal["added", "dropped"]) -> Change:
    """Describe a call that only one of the runs makes."""
    call = turn.call
    text = _said(turn) or f"{call.method} {call.path}: {_ending(call)}"
    name = ""
    if turn.tool:
        name, text = turn_title(turn), turn.tool.call.arguments if turn.tool.call else _ending(call)
    return Change("answer", change, name, *((None, text) if change == "added" else (text, None)))


def _as_later(pair: Pair, change: Change) -> Change:
    """Give the earlier text the later dates, directories and ids, so that the real change shows."""
    return replace(change, before=change.before and pair.as_later(change.before))


def _last(prompt: Prompt, count: int) -> list[Message]:
    return prompt.history.after(len(prompt.history) - count)


def _said(turn: Turn) -> str:
    return show(turn.reply.message) or turn.reply.refusal


def _ending(call: Call) -> str:
    what = f"HTTP {call.status}" if call.outcome is Outcome.HTTP_ERROR else str(call.outcome)
    injected = f" (injected: {', '.join(call.faults)})" if call.faults else ""
    return what + injected + (f": {call.error}" if call.error else "")
