"""The same call getting the same result, over and over."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from tapdeck.wire.sameness.repeats import RepeatCounter
from tapdeck.wire.threads import HANDOFF
from tapdeck_inspector.diagnosis.results import ResultKind
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun
from tapdeck_inspector.diagnosis.transcript import AssessedToolUse, Episode, Transcript

_LOOP = 3
_RUNAWAY = 10


def tool_loops(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        looped: set[AssessedToolUse] = set()
        for episode in transcript.episodes:
            for cycle, stuck in _cycles(episode.uses):
                looped.update(cycle)
                yield _loop(transcript, cycle, stuck)
        # A user may well ask for the same thing again, but a call that failed will fail again.
        if not any(use.kind is ResultKind.ERROR for use in transcript.uses):
            continue
        for repeats in _repeats([use for use in transcript.uses if use not in looped]):
            if repeats[0].kind is ResultKind.ERROR:
                yield _loop(transcript, repeats, stuck=True)


def _repeats(uses: Sequence[AssessedToolUse]) -> Iterator[list[AssessedToolUse]]:
    """Yield each tool call's final stretch of equal results, if that is long enough to be a loop.

    Only the final stretch counts: a call whose result changed in the end was polling, or a retry.
    """
    stretches: dict[Hashable, list[AssessedToolUse]] = {}
    counter = RepeatCounter()
    for _, batch in groupby(uses, key=lambda use: use.batch):
        results = {use: (use.call, use.result.message) for use in batch if use.result}
        for use, times in zip(results, counter.count(list(results.values())), strict=True):
            stretches.setdefault(use.identity, [])[times - 1 :] = [use]
    return (stretch for stretch in stretches.values() if len(stretch) >= _LOOP)


def _cycles(uses: Sequence[AssessedToolUse]) -> Iterator[tuple[list[AssessedToolUse], bool]]:
    """Yield each loop, and whether its last round got no new data. Interleaved loops count as one."""
    order = {use: index for index, use in enumerate(uses)}
    seen: set[str] = set()
    learned: dict[AssessedToolUse, int] = {}
    stretches = sorted(_repeats(uses), key=lambda stretch: order[stretch[0]])
    repeated = {use for stretch in stretches for use in stretch[1:]}
    for use in uses:
        if use.kind is ResultKind.DATA and use not in repeated:
            seen.add(use.gist)
        learned[use] = len(seen)
    groups: defaultdict[bool, list[list[AssessedToolUse]]] = defaultdict(list)
    for stretch in stretches:
        cycles = groups[learned[stretch[-1]] == learned[stretch[-2]]]
        if cycles and order[stretch[0]] < order[cycles[-1][-1]]:
            cycles[-1] += stretch
        else:
            cycles.append(stretch)
    for stuck, cycles in groups.items():
        for cycle in cycles:
            yield sorted(cycle, key=order.__getitem__), stuck


def _loop(transcript: Transcript, cycle: Sequence[AssessedToolUse], stuck: bool) -> Observation:
    calls = {use.identity: use.name for use in cycle}
    laps, names = len(cycle) // len(calls), " → ".join(list(calls.values())[:6])
    if len(calls) == 1:
        summary = f"{names} was called {laps} times with the same arguments and the same result."
    elif all(HANDOFF.match(name) for name in calls.values()):
        summary = f"Agents handed the conversation back and forth {laps} times: {names}."
    else:
        summary = f"The same calls got the same results {laps} times in a cycle: {names}."
    episode = transcript.episode_of[cycle[-1].asked]
    stuck = stuck and not (episode.answer and laps < _RUNAWAY and any(map(_waits, cycle)))
    return Observation(
        "tool_loop",
        0.35
        + 0.35 * stuck
        + 0.15 * (cycle[-1].kind is not ResultKind.DATA and stuck)
        + 0.1 * (laps > _LOOP + 1),
        summary,
        (*(use.cite_call() for use in cycle[:5]), cycle[-1].cite_result()),
        (episode,),
        fatal=stuck and (laps >= _RUNAWAY or _ended_without_result(transcript, episode, cycle[-1])),
    )


def _waits(use: AssessedToolUse) -> bool:
    """Return whether a call sleeps, or asks for more output of a command that is still running."""
    if use.command is None:
        return False
    return not use.command.parts or any(
        part.text.startswith("sleep ") for part in use.command.parts
    )


def _ended_without_result(transcript: Transcript, episode: Episode, last: AssessedToolUse) -> bool:
    if episode.answer is None:
        return not transcript.live
    if last.kind is ResultKind.ERROR:
        return episode.got_no_data
    return episode.got_no_data and not episode.admits_failure


RULES = (tool_loops,)
