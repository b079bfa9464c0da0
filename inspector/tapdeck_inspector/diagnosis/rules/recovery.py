"""Rules for tools that failed: did the agent recover, and what did it tell the user?"""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from tapdeck.text import plural
from tapdeck.wire.workspace import command_of, is_file_tool
from tapdeck_inspector.diagnosis import language
from tapdeck_inspector.diagnosis.effects import Effect
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.results import ResultKind, assess, not_found
from tapdeck_inspector.diagnosis.rules.checks import false_claims
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, cite, injected
from tapdeck_inspector.diagnosis.tool_failures import (
    WHAT_HAPPENED,
    cite_failure,
    failure_in_run,
    title,
)
from tapdeck_inspector.diagnosis.transcript import AssessedToolUse, Episode, Transcript

_FAILURES_UNTIL_FATAL = {Effect.WRITE: 2, Effect.READ: 3, Effect.UNKNOWN: 3}
"""How many failures over several turns are fatal. Look-ups often miss, so they get more."""
_RECOVERED, _ROUTINE = 0.6, 0.4
"""The confidence for an error that the run got past, and for one that is part of normal work."""
_TOOL_DEFINITION = LazyPattern(r"input_?schema", re.IGNORECASE)


def tool_errors(run: TranscribedRun) -> Iterator[Observation]:
    """Report each tool's errors within an episode, and whether the run recovered from them."""
    for observation, errors in _judged_errors(run):
        yield _with_runs(run, observation, errors)


def _with_runs(
    run: TranscribedRun, observation: Observation, errors: list[AssessedToolUse]
) -> Observation:
    """Add what the tool's own traffic says about the errors that the model was told of."""
    failed = [turn for use in errors for turn in run.failed_runs(use)]
    if failed and (code := failure_in_run(run, failed[-1])):
        evidence = (*map(cite_failure, failed[-3:]), *observation.evidence)
        about = (*observation.about, *map(run.step, failed))
        summary = observation.summary.replace(" failed", f" {WHAT_HAPPENED[code]}", 1)
        if code != "tool_error" or any(turn.call.injections for turn in failed):
            observation = replace(observation, confidence=max(observation.confidence, _RECOVERED))
        return replace(observation, code=code, summary=summary, evidence=evidence, about=about)
    carriers = (run.by_id.get(use.result.call) for use in errors if use.result)
    if any(turn and injected(turn, "tool_result") for turn in carriers):
        observation = replace(observation, confidence=max(observation.confidence, _RECOVERED))
    source = run.own_answer(errors[-1])
    if source and not source.call.injections:
        kind, gist = assess(source.reply.message)
        if kind is ResultKind.DATA and gist not in errors[-1].gist:
            summary = f"{title(source)} worked, but the model was told that it had failed."
            evidence = (cite(source, gist), *observation.evidence)
            return replace(observation, code="tool_result_lost", summary=summary, evidence=evidence)
    return observation


def _judged_errors(run: TranscribedRun) -> Iterator[tuple[Observation, list[AssessedToolUse]]]:
    for transcript in run.transcripts:
        order = {use: index for index, use in enumerate(transcript.uses)}
        last_worked = {use.name: index for use, index in order.items() if use.worked}
        since_last_success: defaultdict[str, list[AssessedToolUse]] = defaultdict(
            list
        )  # after a tool last worked
        for episode in transcript.episodes:
            for name, errors in _errors_by_tool(episode).items():
                earlier, lasting = len(since_last_success[name]), since_last_success[name]
                lasting += [use for use in errors if order[use] > last_worked.get(name, -1)]
                if len(lasting) == earlier:
                    yield _recovered_error(transcript, episode, errors), errors
                elif earlier and len(lasting) >= _FAILURES_UNTIL_FATAL[errors[0].effect]:
                    sequel = "over several turns, and never worked again"
                    yield _unrecovered(episode, lasting, sequel, True), errors
                else:
                    yield _never_worked_again(transcript, episode, errors), errors


def _errors_by_tool(episode: Episode) -> dict[str, list[AssessedToolUse]]:
    errors = defaultdict(list)
    for use in episode.uses:
        if use.kind is ResultKind.ERROR:
            errors[use.name].append(use)
    return {name: uses for name, uses in errors.items() if not _disclosed(episode, uses)}


def _disclosed(episode: Episode, errors: list[AssessedToolUse]) -> bool:
    """Return whether the errors only say that a thing does not exist, and the answer says so too."""
    return all(not_found(use.gist) for use in errors) and episode.says(language.NO_DATA)


def _never_worked_again(
    transcript: Transcript, episode: Episode, errors: list[AssessedToolUse]
) -> Observation:
    """Judge the errors of a tool that had no later success."""
    last, final = errors[-1], _final(transcript, episode)
    if _compensated(episode, last):
        if final and not _is_routine(episode, last) and _opens_with(episode, language.INABILITY):
            return _unrecovered(
                episode, errors, "and the answer begins by reporting the failure", True
            )
        return _recovered_error(transcript, episode, errors)
    put_as_no_data = len(errors) == 1 and episode.says(language.NO_DATA)
    minor = put_as_no_data or _was_optional(episode, last)
    return _unrecovered(
        episode, errors, "and no other tool call made up for it", final and not minor
    )


def _is_routine(episode: Episode, failed: AssessedToolUse) -> bool:
    """Return whether a coding agent's own tool turned a call down, as for a wrong path."""
    coding = any(use.command for use in episode.uses)
    return coding and (is_file_tool(failed.call) or command_of(failed.call) is not None)


def _was_optional(episode: Episode, failed: AssessedToolUse) -> bool:
    """Return whether this was the only failed look-up, in work that had already made progress."""
    if failed.effect is not Effect.READ or episode.answer is None or episode.admits_failure:
        return False
    before = episode.uses[: episode.uses.index(failed)]
    sound = {use.name for use in before if use.worked}
    missed_before = any(use.kind is ResultKind.ERROR and use.name not in sound for use in before)
    return not missed_before and any(map(_made_progress, before))


def _compensated(episode: Episode, failed: AssessedToolUse) -> bool:
    """Return whether a later call did its job. A read cannot replace a write, nor a write a read."""
    later = [use for use in episode.uses[episode.uses.index(failed) + 1 :] if use.worked]
    if failed.effect is Effect.WRITE:
        return any(use.effect is not Effect.READ and not _lists_tools(use) for use in later)
    if failed.effect is Effect.READ and not not_found(failed.gist):
        changed = any(use.effect is Effect.WRITE for use in later)
        return any(map(_returned_facts, episode.uses if changed else later))
    return any(map(_made_progress, later))


def _made_progress(use: AssessedToolUse) -> bool:
    return _returned_facts(use) or (use.worked and use.effect is Effect.WRITE)


def _returned_facts(use: AssessedToolUse) -> bool:
    """Return whether a result has data, other than a write's confirmation or a list of tools."""
    return use.kind is ResultKind.DATA and use.effect is not Effect.WRITE and not _lists_tools(use)


def _lists_tools(use: AssessedToolUse) -> bool:
    return bool(_TOOL_DEFINITION.search(use.gist))


def _final(transcript: Transcript, episode: Episode) -> bool:
    return episode.reaction is None and not transcript.live


def _opens_with(episode: Episode, defeat: LazyPattern) -> bool:
    """Return whether the answer begins by admitting failure, and does not go on to a success."""
    opening = episode.answer.message.text[: language.OPENING] if episode.answer else ""
    admissions = list(defeat.finditer(opening))
    if not admissions or language.WORKAROUND.search(opening) or language.SUCCESS.search(opening):
        return False
    turns_round = language.SEQUEL.match(opening, admissions[-1].end())
    return not (turns_round and any(map(_returned_facts, episode.uses)))


def _recovered_error(
    transcript: Transcript, episode: Episode, errors: list[AssessedToolUse]
) -> Observation:
    summary = f"{errors[0].name} failed, and the run went on."
    about = (episode,) if _gave_up(transcript, episode) else ()
    confidence = _ROUTINE if _is_routine(episode, errors[0]) and not about else _RECOVERED
    evidence = tuple(use.cite_result() for use in errors)
    return Observation("tool_error", confidence, summary, evidence, about)


def _unrecovered(
    episode: Episode, errors: list[AssessedToolUse], sequel: str, fatal: bool
) -> Observation:
    evidence = [use.cite_result() for use in errors[-3:]]
    return Observation(
        "tool_error",
        0.75 + 0.15 * (len(errors) > 1),
        f"{errors[-1].name} failed {plural(len(errors), 'time')}, {sequel}.",
        (*evidence, episode.answer.cite()) if episode.answer else tuple(evidence),
        (episode,),
        fatal,
    )


def _gave_up(transcript: Transcript, episode: Episode) -> bool:
    if not (episode.uses and _final(transcript, episode)):
        return False
    no_data = any(use.kind is ResultKind.EMPTY for use in episode.uses)
    no_data = no_data or episode.says(language.NO_DATA, language.OPENING)
    if not _opens_with(episode, language.GIVING_UP):
        return False
    return not no_data or bool(_errors_by_tool(episode))


def giving_up(run: TranscribedRun) -> Iterator[Observation]:
    for transcript, episode in run.episodes():
        if episode.answer and _gave_up(transcript, episode):
            yield Observation(
                "gave_up",
                0.6 + 0.2 * any(use.kind is ResultKind.ERROR for use in episode.uses),
                "The agent tried its tools, and its final answer says that it could not do the work.",
                (episode.answer.cite(),),
                (episode,),
                fatal=True,
            )


def false_success(run: TranscribedRun) -> Iterator[Observation]:
    for _, episode in run.episodes():
        if not episode.answer or not episode.uses or episode.admits_failure:
            continue
        # What is claimed is the last change that was tried. Later reads do not fix it.
        actions = [use for use in episode.uses if use.effect is not Effect.READ] or episode.uses
        claim = language.SUCCESS.search(episode.answer.message.text)
        if claim and (failed := actions[-1]).kind is ResultKind.ERROR:
            yield Observation(
                "false_success",
                0.65 + 0.2 * episode.got_no_data,
                f"The answer reports success, though the last call of {failed.name} failed.",
                (episode.answer.cite(around=claim.start()), failed.cite_result()),
                (episode,),
                fatal=True,
            )


RULES = (tool_errors, giving_up, false_success, false_claims)
