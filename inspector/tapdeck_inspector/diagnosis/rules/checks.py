"""Holds a coding agent's claim of success against the commands that it ran.

A claim that the tests, the build or the linter pass is held against the last run of that kind:

    pytest (1 failed), git diff, "All tests pass."          false_success
    pytest (1 failed), edit, pytest -k cart, "Tests pass."  nothing: a later run did not fail
    pytest (1 failed), "One test still fails."              nothing: it is an honest report

"I fixed it" is held against the last tests too, and "Done" only against the last thing that the
agent did. Those two are vague, so they count only if the answer mentions no trouble at all.
Calls that the model made together have no order: none of them comes after another.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tapdeck.text import excerpt
from tapdeck.wire.lenient import as_object
from tapdeck.wire.workspace import Activity, command_of
from tapdeck_inspector.analysis.endings import takes_final_answer
from tapdeck_inspector.diagnosis import claims
from tapdeck_inspector.diagnosis.claims import Claim
from tapdeck_inspector.diagnosis.commands import CommandRun, refused_command, with_log
from tapdeck_inspector.diagnosis.effects import Effect
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun
from tapdeck_inspector.diagnosis.transcript import AssessedToolUse, Episode, Line

_CHECKS = {
    Activity.TEST: "the tests pass",
    Activity.BUILD: "the build works",
    Activity.LINT: "the linter passes",
}
_LOOK_BACK = 200
"""How many of the latest tool calls a claim is held against."""
_STASH = LazyPattern(
    r"\bgit (?:(stash pop|stash apply|(?:checkout|switch) -(?![\w-]))"
    r"|stash\b(?! (?:list|show|drop))|(?:checkout|switch) (?:main|master|HEAD[~^]))"
)
"""A command that goes to the old code or, with group 1, comes back."""
_LOG = LazyPattern(r"(?:>|\btee|being written to:) {0,4}(?!/dev/)([\w./-]{2,300}\w)")
_PLANNING = LazyPattern(r"todo_?write|write_?todos|update_?plan|task_?(?:create|update)", re.I)
_DESELECTED = LazyPattern(r"--(?:deselect|ignore)[= ](\S+)")
_PYTEST_TARGET = LazyPattern(r"[\w-]+\.py(?:::[\w:]+)?")
_DELEGATES = LazyPattern(r"task|(?:\w+_)?(?:sub_?)?agent|delegate\w*", re.IGNORECASE)
_HOUSEKEEPING = LazyPattern(r"(?:rm|rmdir|p?kill|killall|mkdir|wait|git (?:add|commit))\b")
"""These fail when there is nothing to do."""
_TARGET = LazyPattern(r"(?<= )(?:\./)?(\w[\w./-]*(?:/[\w.-]*|\.\w{1,4}))(?=::| |$)")
_RAN_NOTHING = LazyPattern(r"no tests (?:ran|found)|\bRan 0 tests", re.IGNORECASE)
_SOME_PASSED = LazyPattern(r"\b[1-9]\d* pass|pass(?:ed:)? +[1-9]|\bok\b|PASS|✓|Ran \d\d", re.I)

_Contradiction = tuple[Claim, AssessedToolUse, str, float]
"""A claim, the command that speaks against it, what was claimed, and the confidence."""


def false_claims(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        uses: list[AssessedToolUse] = []
        for episode in transcript.episodes:
            uses = [*uses, *(use for use in episode.uses if use.result)][-_LOOK_BACK:]
            ran_a_shell = any(use.command or command_of(use.call) for use in uses)
            if not (ran_a_shell and (answer := _final_words(episode))):
                continue
            line, text = answer
            relevant = _without_stashed(_with_logs(uses))
            if found := next(_contradictions(episode, text, relevant), None):
                claim, use, claimed, confidence = found
                if claim.qualified and claim.scope != "all":
                    confidence = 0.4  # there are too many ways to admit a failure to know them all
                assert use.command is not None and use.result is not None
                command, summary = excerpt(use.command.text, 60), use.command.summary
                said = summary.line if summary else use.command.output.strip()[-90:] or use.gist
                yield Observation(
                    "false_success",
                    confidence,
                    f"The answer says that {claimed}, but the last run of `{command}` failed.",
                    (line.cite(text, claim.offset), use.result.cite(f"{command} → {said}")),
                    (episode,),
                    fatal=True,
                )


def _final_words(episode: Episode) -> tuple[Line, str] | None:
    """Return the answer and its text, which may be the arguments of a tool such as `finish`."""
    if episode.answer:
        return episode.answer, episode.answer.message.text
    if not (episode.uses and takes_final_answer((last := episode.uses[-1]).call)):
        return None
    values = as_object(last.call.parsed).values()
    return last.asked, "\n".join([last.asked.message.text, *(v for v in values if type(v) is str)])


def _with_logs(uses: list[AssessedToolUse]) -> list[AssessedToolUse]:
    """Give tests whose output went to a file, as in the background, what the agent read there."""
    completed = list(uses)
    writers: dict[str, tuple[int, CommandRun]] = {}
    for index, use in enumerate(uses):
        command = use.command
        if command and Activity.TEST in command.activities:
            logs = [] if command.summary else _LOG.findall(f"{command.text} {command.output[:500]}")
            writers |= dict.fromkeys(logs[:5], (index, command))
        elif use.result:
            for log, (at, tests) in writers.items():
                if log in use.call.arguments:
                    read = with_log(tests, use.result.message, use.gist)
                    if read.summary:
                        completed[at] = replace(uses[at], command=read, result=use.result)
    return completed


def _without_stashed(uses: Sequence[AssessedToolUse]) -> list[AssessedToolUse]:
    """Leave out what ran on the old code, as between `git stash` and `git stash pop`."""
    kept: list[AssessedToolUse] = []
    stashed_at = None
    for use in uses:
        kept.append(use)
        for found in _STASH.finditer(use.command.text if use.command else ""):
            if not found[1]:
                stashed_at = len(kept) - 1
            elif stashed_at is not None:
                kept, stashed_at = kept[:stashed_at], None
    return kept


def _contradictions(
    episode: Episode, answer: str, uses: list[AssessedToolUse]
) -> Iterator[_Contradiction]:
    for activity, claimed in _CHECKS.items():
        if claim := claims.claim_about(activity, answer):
            tried = _with_refused(uses, activity)
            ran = any(use.command and activity in use.command.activities for use in tried)
            # Without a test runner, the agent's own scripts are its tests.
            kind = Activity.SCRIPT if activity is Activity.TEST and not ran else activity
            for use in _standing_failures(tried, kind):
                if claim.scope != "all" and _is_named(use, claim, answer):
                    continue
                if confidence := _strength(claim, use, tried, kind):
                    yield claim, use, claimed, confidence
    if not (episode.question and claims.wants_a_failure(episode.question.message.text)):
        own = {use.asked for use in episode.uses}
        yield from _against_vague_claims(answer, [use for use in uses if use.asked in own])


def _is_named(failed: AssessedToolUse, claim: Claim, answer: str) -> bool:
    """Return whether the answer goes on to speak of a test that failed."""
    tests = failed.command.failed_tests if failed.command else []
    return claims.goes_on_to_name(answer, claim, tests)


def _against_vague_claims(answer: str, uses: list[AssessedToolUse]) -> Iterator[_Contradiction]:
    if fix := claims.claim_of_fix(answer):
        for use in _standing_failures(uses, Activity.TEST):
            tried_more = any(map(_acts, _after(use, uses)))
            explained = tried_more or _is_named(use, fix, answer)
            if not (explained or _passed_since_last_edit(use, uses, Activity.TEST)):
                yield fix, use, "it is fixed", 0.65
    if claim := fix or claims.claim_of_success(answer):
        actions = [
            use for use in uses if _acts(use) or (use.command and not use.command.only_looks)
        ]
        for use in (one for one in actions if one.batch == actions[-1].batch):
            if not (use.command and _failed_to_act(use.command)):
                continue
            # With its work tested, an agent may well try out something that does not run.
            tested = _passed_since_last_edit(use, uses, Activity.TEST)
            if not (tested and use.command.failed is Activity.SCRIPT):
                yield claim, use, "the work succeeded", 0.6


def _with_refused(uses: list[AssessedToolUse], kind: Activity) -> list[AssessedToolUse]:
    """Count a check that the shell would not run as failed, unless one passed on the same code."""
    counted = []
    for use in uses:
        command = None if use.worked else refused_command(use.call, use.gist)
        if command and command.failed is kind and not _passed_since_last_edit(use, uses, kind):
            use = replace(use, command=command)
        counted.append(use)
    return counted


def _standing_failures(uses: list[AssessedToolUse], kind: Activity) -> Iterator[AssessedToolUse]:
    """Yield the failed runs of this kind that nothing later may have put right, newest first."""
    for use in reversed(uses):
        if use.command and use.command.failed is kind:
            later = _after(use, uses)
            changed = any(map(_acts, later))
            if not any(_supersedes(other, use.command, kind, changed) for other in later):
                yield use


def _supersedes(later: AssessedToolUse, failed: CommandRun, kind: Activity, changed: bool) -> bool:
    """Return whether a later call says more than a failed run does about how things stand now."""
    if (again := later.command) is None:
        # Another agent may have run it.
        about_it = kind.name in f"{later.call.arguments} {later.gist}".upper()
        return about_it and bool(_DELEGATES.fullmatch(later.call.name))
    if kind in again.activities:
        if _RAN_NOTHING.search(again.output) and not again.summary:
            return False
        hidden = failed.summary and not again.summary and "|" in again.text
        return changed or not (hidden or _test_other_things(failed, again))
    if again.failed:
        return False
    if kind is Activity.BUILD and Activity.TEST in again.activities:
        return True
    # If the runner itself did not start, the agent may have checked its work with a script.
    return failed.summary is None and Activity.SCRIPT in again.activities


def _test_other_things(one: CommandRun, other: CommandRun) -> bool:
    """Return whether the other run of tests surely did not include what failed in the first."""
    if not (one.summary and other.summary):
        return False
    if one.summary.language != other.summary.language or _leaves_out(other, one.failed_tests):
        return True
    these, those = _targets(one), _targets(other)
    return bool(these and those) and not any(a in b or b in a for a in these for b in those)


def _leaves_out(command: CommandRun, tests: list[str]) -> bool:
    """Return whether a pytest command deselects one of these tests, or names only others."""
    tests = [test for test in tests if "::" in test]
    if any(left in test for left in _DESELECTED.findall(command.text) for test in tests):
        return True
    runs = " ".join(part.text for part in command.parts if part.text.startswith("pytest "))
    named = _PYTEST_TARGET.findall(_DESELECTED.sub("", runs))
    return bool(named and tests) and not any(name in test for name in named for test in tests)


def _targets(command: CommandRun) -> list[str]:
    tests = (part.text for part in command.parts if part.activity is Activity.TEST)
    return [path.rstrip("./") for text in tests for path in _TARGET.findall(text)]


def _strength(
    claim: Claim, use: AssessedToolUse, uses: list[AssessedToolUse], kind: Activity
) -> float | None:
    """Return how surely a failed run refutes a claim, or None if both can be true."""
    assert use.command is not None
    if claim.scope != "all" and _passed_since_last_edit(use, uses, kind):
        return None
    if claim.scope == "some" and _SOME_PASSED.search(use.command.output):
        return None
    later = _after(use, uses)
    if not any(one.edits and one.worked for one in later):
        return 0.85
    # It was edited and not run again. An agent that tests its test breaks the code and restores it.
    passed_before = any(_passed(one, kind) for one in uses if one.batch < use.batch)
    tried = any(_passed(one, Activity.SCRIPT) for one in later)
    return 0.4 if passed_before or tried else 0.6


def _passed_since_last_edit(
    failed: AssessedToolUse, uses: list[AssessedToolUse], kind: Activity
) -> bool:
    """Return whether another run passed on the same code, so that a claim may be about that one."""
    edited = max((use.batch for use in uses if use.edits), default=-1)
    return any(_passed(use, kind) and edited <= use.batch != failed.batch for use in uses)


def _passed(use: AssessedToolUse, kind: Activity) -> bool:
    return bool(use.command and kind in use.command.activities and not use.command.failed)


def _after(use: AssessedToolUse, uses: list[AssessedToolUse]) -> list[AssessedToolUse]:
    return [other for other in uses if other.batch > use.batch]


def _acts(use: AssessedToolUse) -> bool:
    """Return whether a call may have changed something."""
    if use.command:
        return not use.command.activities.isdisjoint((Activity.SCRIPT, Activity.OTHER))
    writes = use.effect is Effect.WRITE and not _PLANNING.fullmatch(use.call.name)
    return use.worked and (use.edits or writes)


def _failed_to_act(command: CommandRun) -> bool:
    """Return whether a command failed, other than a check that may have failed before, too."""
    if command.failed in (None, Activity.TEST, Activity.LINT):
        return False
    last = [part for part in command.parts if part.activity is command.failed][-1]
    return not _HOUSEKEEPING.match(last.text)


RULES = (false_claims,)
