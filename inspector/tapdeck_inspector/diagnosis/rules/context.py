"""Rules for problems in what the model was sent."""

from collections import defaultdict
from collections.abc import Iterator
from os.path import commonprefix

from tapdeck.prices import context_window
from tapdeck.text import plural
from tapdeck.wire.threads import HANDOFF
from tapdeck.wire.tokens import CACHEABLE_TOKENS
from tapdeck_inspector.analysis.additions import provider_holds_history
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, cite
from tapdeck_inspector.diagnosis.verdict import Blame, quote

_SMALLEST_WINDOW = 4096
_NEAR = 0.85

_CONTINUATION = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_MOJIBAKE = LazyPattern(
    "\ufffd"  # bytes that did not decode
    f"|[ÂÃÐÑ]{_CONTINUATION}|â[€\x80]|ðŸ"  # UTF-8 read as Windows-1252 or Latin-1
    f"|(?:[\xe3-\xed]{_CONTINUATION}{{2}}){{2}}"  # the same, of Chinese, Japanese or Korean
    f"|(?:ã{_CONTINUATION}{{1,2}}){{3}}"  # the same, of kana, less the bytes that have no character
    "|[縺繧繝](?=.?[縺繧繝\uff61-\uff9f])"  # UTF-8 read as Shift JIS
    "|锟斤拷"  # the replacement character, read as GBK
)
_GARBLED_BY: dict[str, Blame] = {"tool": "tool", "assistant": "provider"}


def context_near_limit(run: TranscribedRun) -> Iterator[Observation]:
    for turn in run.turns:
        used, model = turn.call.input_tokens or 0, turn.call.model
        if model is None or used < _NEAR * _SMALLEST_WINDOW:
            continue
        if (window := context_window(model)) and used >= _NEAR * window:
            yield Observation(
                "context_near_limit",
                0.6 + 0.2 * (used >= 0.95 * window),
                f"The prompt fills {used / window:.0%} of the model's context window.",
                (cite(turn, f"{used:,} of {window:,} tokens"),),
                (run.step(turn), run.episode(turn)),
            )


def _hands_off(turn: ThreadedTurn) -> bool:
    return any(HANDOFF.match(call.name) for call in turn.reply.message.tool_calls)


def history_trimmed(run: TranscribedRun) -> Iterator[Observation]:
    for parent, turn in run.continuations():
        before, after = parent.prompt.history, turn.prompt.history
        if provider_holds_history(turn.prompt) or turn.side or turn.compaction:
            continue
        if _hands_off(parent) or (kept := after.shared(before)) == len(before):
            continue
        now = after.after(kept)
        past = list(enumerate(before.after(kept), kept + 1))
        sent = {(message.role, message.text.strip()) for message in now}
        lost = [(at, m) for at, m in past if (m.role, m.text.strip()) not in sent]
        # With as many messages as ever, one was edited. New text ahead of the rest is a summary.
        known = {(message.role, message.text.strip()) for _, message in past}
        opening = now[0] if now else None
        told = opening and opening.role == "user" and ("user", opening.text.strip()) not in known
        if lost and len(after) < len(before) + 2 and not (told and len(now) > 1):
            at, first = next((pair for pair in lost if pair[1].role == "user"), lost[0])
            yield Observation(
                "history_trimmed",
                0.55 + 0.2 * (first.role == "user"),
                f"The history lost {plural(len(lost), 'earlier message')}, with no summary.",
                (
                    cite(turn, f"sends {plural(len(after), 'message')}"),
                    quote(parent.call.id, at, first.text),
                ),
                (run.step(turn), run.episode(turn)),
            )


def system_prompt_lost(run: TranscribedRun) -> Iterator[Observation]:
    for parent, turn in run.continuations():
        held = provider_holds_history(turn.prompt)
        if turn.side or parent.side or (held and parent.prompt.instructions_held):
            continue
        had = parent.prompt.instructions.strip()
        if had and not turn.prompt.instructions.strip() and not _hands_off(parent):
            yield Observation(
                "system_prompt_lost",
                0.8,
                f"Call {parent.call.id} had a system prompt, and the next call has none.",
                (cite(turn, "no system prompt"), cite(parent, had)),
                (run.step(turn), run.episode(turn)),
            )


def orphan_results(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        for line in transcript.orphans:
            turn = run.by_id.get(line.call)
            held = turn and (provider_holds_history(turn.prompt))
            if turn and held and turn.call.parent not in run.by_id:
                continue  # the provider has the call, from before the tape began
            yield Observation(
                "orphan_tool_result",
                0.85,
                "A tool result was sent, but the history has no tool call that it answers.",
                (line.cite(),),
                (transcript.episode_of[line],),
            )


def missing_results(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        for use in transcript.uses:
            # A call that the transcript ends on is a run that stopped, which is another finding.
            passed = use not in transcript.waiting or transcript.lines[-1].message.role == "user"
            if passed and not (use.result or use.as_text or HANDOFF.match(use.call.name)):
                yield Observation(
                    "missing_tool_result",
                    0.8,
                    f"The conversation went on with no result for a call of {use.call.name}.",
                    (use.cite_call(),),
                    (transcript.episode_of[use.asked],),
                )


def mojibake(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        printed = {use.result for use in transcript.uses if use.command}
        for line in transcript.lines:
            text, role = line.message.text, line.message.role
            if text.isascii() or not (first := _MOJIBAKE.search(text)):
                continue
            if line in printed and first[0] == "\ufffd":
                continue  # a command may print a binary file
            marks = len(_MOJIBAKE.findall(text))
            # One bad character in a scraped page is not worth anyone's time.
            yield Observation(
                "mojibake",
                0.3 + 0.25 * (marks * 200 >= len(text)) + 0.2 * (marks >= 3 and role != "tool"),
                f"The {role}'s message was decoded with the wrong character set.",
                (line.cite(around=first.start()),),
                (transcript.episode_of[line],),
                blame=_GARBLED_BY.get(role),
            )


def cache_spoiled(run: TranscribedRun) -> Iterator[Observation]:
    """Report a long prompt whose start keeps changing, so that the provider cannot cache it."""
    changes: defaultdict[int | None, list[tuple[ThreadedTurn, str]]] = defaultdict(list)
    for parent, turn in run.continuations():
        size, cached = parent.call.input_tokens or 0, turn.call.cached_tokens or 0
        missed = size >= CACHEABLE_TOKENS and cached < size / 2 and not _hands_off(parent)
        if missed and (change := _change_in_front(parent, turn)):
            changes[turn.call.conversation].append((turn, change))
    for spoiled in changes.values():
        if len(spoiled) >= 2:
            measured = all(turn.call.cached_tokens is not None for turn, _ in spoiled)
            yield Observation(
                "cache_spoiled",
                0.5 + 0.25 * measured,
                f"The start of the prompt changed on {len(spoiled)} calls of one conversation.",
                tuple(cite(turn, change) for turn, change in spoiled),
            )


def _change_in_front(parent: ThreadedTurn, turn: ThreadedTurn) -> str | None:
    old, new = parent.prompt, turn.prompt
    if old.tools != new.tools and {t.name for t in old.tools} == {t.name for t in new.tools}:
        return "the same tools, but reordered or reworded"
    if old.instructions != new.instructions and old.tools == new.tools and new.instructions:
        at = len(commonprefix([old.instructions, new.instructions]))
        return f"the system prompt now differs at: {new.instructions[max(0, at - 30) : at + 40]}"
    return None


RULES = (
    context_near_limit,
    history_trimmed,
    system_prompt_lost,
    orphan_results,
    missing_results,
    mojibake,
    cache_spoiled,
)
