"""Groups calls into conversations as they start, from nothing but what they say.

How it works. An agent sends the model's last answer back in its next request, so a call's parent is
the call whose answer it sends back. `Threads` keeps a few hashes of each recent call, in an index:
of its request's history, of its answer, and its response's id. For a new call it tries, in order:

1. An id that names the parent (`previous_response_id`, or a conversation that the provider keeps).
2. The history, read from its end, for an answer that a known call gave (see echoes.py). This also
   works when the agent has trimmed or edited the past.
3. A handoff to another agent, a history that the provider compacted, or a fresh start from a summary
   that the model wrote.

A call that repeats a failed one, or that the SDK marks as a retry, is another attempt at the same
step: it gets that call's parent, and `retry_of`. Any other call starts a conversation.

    call  history                          answer        place
    1     user: "Refund A-1"               get_order()   starts conversation 1
    2     user: "Hello"                    "Hi!"         starts conversation 2
    3     ..., get_order(), tool: "paid"   (a 503)       conversation 1, parent 1
    4     the same as call 3               "Refunded."   conversation 1, parent 1, retry_of 3

A call that fetches a response by its id has no place of its own. What it brings is the answer of the
call that asked for that response (see background.py).

Only the end of a history is read, so a turn costs as much as is new in it. The store and the guards
both use this class, with the same inputs, so they see the same conversations.
"""

import re
from itertools import islice

from tapdeck.wire.http import Headers, header
from tapdeck.wire.model import COMPACTION, Prompt, Reply
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.background import after_fetch, is_final
from tapdeck.wire.threads.echoes import by_history
from tapdeck.wire.threads.memory import (
    DISTINCTIVE_LENGTH,
    CallIndex,
    KnownCall,
    Place,
    describe_call,
    digest,
    hash_answer,
)

__all__ = ["HANDOFF", "Place", "Threads", "has_messages", "last_quotable_line"]

HANDOFF = re.compile(r"(?:transfer|hand_?off)(?:_back)?_to(?:_|$)(.*)", re.IGNORECASE | re.DOTALL)
"""How frameworks name the tool that hands a conversation over. The group is the receiver."""

_SEARCH_BUDGET = 2_000_000  # characters scanned for excerpts, for one call
_QUOTABLE = re.compile(rf'[^\n"\\]{{{DISTINCTIVE_LENGTH},}}')  # reads the same inside JSON


def has_messages(prompt: Prompt) -> bool:
    """Return whether a call can be part of a conversation. One that lists models, say, cannot."""
    return bool(len(prompt.history) or prompt.previous_response_id)


def last_quotable_line(answer: str) -> str:
    """Return a piece from near an answer's end by which a quote of it is known, or ""."""
    lines = _QUOTABLE.findall(answer[-1000:])
    return lines[-1].strip()[:64] if lines else ""


def _sdk_retry_count(headers: Headers) -> int | None:
    count = header(headers, "x-stainless-retry-count") or ""
    return int(count) if count.isdecimal() and len(count) < 6 else None


class Threads:
    """The conversations of one tape. Calls are placed in the order in which they started."""

    def __init__(self, capacity: int = 4096) -> None:
        self._calls = CallIndex(capacity)

    def place(self, id: int, prompt: Prompt, started_at: float, headers: Headers = ()) -> Place:
        """Return where a new call belongs, and remember it. `headers` are its request's."""
        new = describe_call(id, prompt, started_at)
        new.attempt = _sdk_retry_count(headers)
        parent = self._parent(new, prompt)
        if earlier := self._earlier_attempt(new, parent):
            new.place = Place(earlier.place.conversation, earlier.place.parent, earlier.id)
        elif parent:
            new.place = Place(parent.place.conversation, parent.id, None)
        new.parent_missing = bool(prompt.previous_response_id) and new.place.parent is None
        self._remember(new, prompt)
        return new.place

    def restore(self, id: int, prompt: Prompt, place: Place, started_at: float) -> None:
        """Remember a stored call, whose place is known. Call `answer` next, as for a new call."""
        new = describe_call(id, prompt, started_at)
        new.place = place
        self._remember(new, prompt)

    def answer(self, id: int, reply: Reply, outcome: Outcome, ended_at: float) -> None:
        """Note how a call ended. A broken answer is kept too, as the agent may send it back."""
        if (call := self._calls.get(id)) is None:
            return
        if reply.response_id:
            self._calls.index(call, ("response", reply.response_id))
            call.unfinished = None if is_final(reply) else reply
        if reply.pending and outcome is Outcome.OK:
            call.ended_at = None  # as good as in flight, so the same request again is no retry
            self._calls.unindex(call, ("failed", call.request))
            return
        message = reply.message
        call.ended_at, call.answer_hashes = ended_at, hash_answer([message])
        call.call_ids = tuple(call.id for call in message.tool_calls if call.id)
        call.ok = outcome is Outcome.OK and bool(
            call.answer_hashes or message.attachments or reply.refusal
        )
        self._calls.unindex(call, "unanswered")
        if call.ok:
            self._calls.unindex(call, ("failed", call.request))
        elif not call.retried:
            self._calls.index(call, ("failed", call.request))
        if call.answer_hashes:
            self._calls.index(call, ("said", call.answer_hashes[-1:]))
        if call.open and any(HANDOFF.match(call.name) for call in message.tool_calls):
            self._calls.index(call, "handing off")
        if call.open and message.attachments == (COMPACTION,) and not call.answer_hashes:
            self._calls.index(call, "compacted")
        if call.open and (call.place.parent or call.quotes):
            call.excerpt = last_quotable_line(message.text) or call.excerpt
            if len(call.excerpt) >= DISTINCTIVE_LENGTH:
                self._calls.index(call, "quotable")

    def asker_of(self, response_id: str) -> int | None:
        """Return the latest call that was answered with this response's id."""
        return next((call.id for call in self._calls.find(("response", response_id))), None)

    def fetched(self, id: int, reply: Reply, outcome: Outcome, ended_at: float) -> Reply | None:
        """Note what a fetch of call `id`'s response got. Return the answer if that made it final."""
        call = self._calls.get(id)
        if call is None or (known := call.unfinished) is None:
            return None
        if (answer := after_fetch(known, reply)) is known:
            return None
        self.answer(id, answer, outcome, ended_at)
        return answer if is_final(answer) else None

    def _parent(self, new: KnownCall, prompt: Prompt) -> KnownCall | None:
        if prompt.previous_response_id:
            return self._by_response(new, prompt.previous_response_id)
        if prompt.server_conversation:
            calls = self._calls.find(("server", prompt.server_conversation))
            return next((call for call in calls if call.ok or call.ended_at is None), None)
        if compaction := self._by_compaction(new, prompt):
            return compaction
        parent = by_history(self._calls, new, prompt) if len(prompt.history) > 1 else None
        if parent and parent.open:
            return parent
        return self._by_handoff(new, prompt) or self._by_summary(new, prompt) or parent

    def _earlier_attempt(self, new: KnownCall, parent: KnownCall | None) -> KnownCall | None:
        """Return the earlier attempt at the same step that this call retries, or None."""
        if new.attempt:
            before = new.attempt - 1
            attempts = (
                call
                for call in self._calls.find(new.request)
                if call.open and call.instructions == new.instructions
            )
            if attempt := min(attempts, key=lambda c: (c.ok, c.attempt != before), default=None):
                return attempt
        if parent and parent.open and parent.ok:
            return None  # the parent has no next step yet, so this is that step and not a retry
        for call in self._calls.find(("failed", new.request)):
            if call.instructions == new.instructions and call.failed_before(new.started_at):
                return call
        # The same step with less history, as after an error about the context's length.
        sibling = self._calls.get(parent.child) if parent else None
        if sibling and sibling.open and sibling.last == new.last:
            return sibling if sibling.failed_before(new.started_at) else None
        return None

    def _by_response(self, new: KnownCall, response_id: str) -> KnownCall | None:
        """Find the call that gave this response.

        An agent can use a response's id before its stream has ended, when the id is not indexed
        yet. The parent is then looked for among the calls that are still in flight.
        """
        calls = self._calls.find(("response", response_id))
        if known := min(calls, key=lambda call: not call.open, default=None):
            return known
        waiting = [
            call for call in self._calls.find("unanswered") if call.open and not call.parent_missing
        ]
        alike = [call for call in waiting if call.instructions == new.instructions]
        if alike:
            return alike[-1]
        return waiting[0] if len(waiting) == 1 else None

    def _by_handoff(self, new: KnownCall, prompt: Prompt) -> KnownCall | None:
        """Find the call that handed over, where the history no longer has its tool call."""
        for call in self._calls.find("handing off"):
            if call.instructions == new.instructions or new.started_at - call.started_at > 120:
                continue
            if new.topic is not None and call.topic == new.topic:
                return call
            text = prompt.history.last.text if prompt.history.last else ""
            if any(f'"{id}"' in text for id in call.call_ids):
                return call
        return None

    def _by_compaction(self, new: KnownCall, prompt: Prompt) -> KnownCall | None:
        """Find the call that compacted this history. The summary is sealed, so it has no echo.

        The user's messages are kept in front of it, and must fit just one such call.
        """
        if "compacted" not in self._calls:
            return None
        prefixes = prompt.history.prefixes()
        answered = next((p for p in prefixes if p.last and p.last.role == "assistant"), None)
        if not (answered and answered.last and COMPACTION in answered.last.attachments):
            return None
        kept = next((p.last for p in prefixes if p.last and p.last.role == "user"), None)
        fitting = [
            call
            for call in self._calls.find("compacted")
            if call.topic == digest(kept)
            and (call.instructions == new.instructions or not call.instructions_length)
        ]
        return fitting[0] if len(fitting) == 1 else None

    def _by_summary(self, new: KnownCall, prompt: Prompt) -> KnownCall | None:
        """Find the parent of an agent that starts afresh from a summary of its own past."""
        if "quotable" not in self._calls or len(prompt.history) > 4:
            return None
        text = "\n".join([prompt.instructions, *(m.text for m in prompt.history)])
        if len(text) < DISTINCTIVE_LENGTH:
            return None
        for call in islice(self._calls.find("quotable"), 1 + _SEARCH_BUDGET // len(text)):
            if call.excerpt not in text:
                continue
            subject = self._calls.get(call.quotes or call.place.parent)
            if subject and not call.call_ids and _same_agent(subject, prompt, call.excerpt):
                return subject if call.quotes else call
            new.quotes = new.quotes or (None if call.quotes else call.id)
        return None

    def _remember(self, new: KnownCall, prompt: Prompt) -> None:
        if parent := self._calls.get(new.place.parent):
            parent.child, new.quotes, new.excerpt = new.id, None, parent.excerpt
            new.topic = parent.topic if new.topic is None else new.topic
            self._calls.unindex(parent, "handing off")
            self._calls.unindex(parent, "quotable")
            self._calls.unindex(parent, "compacted")
            self._calls.unindex(parent, ("failed", parent.request))
        if earlier := self._calls.get(new.place.retry_of):
            earlier.retried = True
            self._calls.unindex(earlier, ("failed", earlier.request))
        self._calls.add(new)
        self._calls.index(new, new.request)
        self._calls.index(new, "unanswered")
        if prefix := prompt.history.parent:
            self._calls.index(new, ("prefix_key", prefix.key))
        if prompt.server_conversation:
            self._calls.index(new, ("server", prompt.server_conversation))


def _same_agent(call: KnownCall, prompt: Prompt, summary: str) -> bool:
    """Return whether a prompt has this call's instructions, with at most a summary added to them."""
    own = prompt.instructions
    return call.instructions == hash(own[: call.instructions_length] if summary in own else own)
