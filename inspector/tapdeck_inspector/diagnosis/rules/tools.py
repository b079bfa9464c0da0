"""Rules for tool calls that are invalid or find nothing, and for runs that end without an answer."""

import re
from collections.abc import Hashable, Iterable, Iterator

from tapdeck.sources import describe
from tapdeck.text import excerpt, plural
from tapdeck.wire.lenient import loads
from tapdeck.wire.model import Message, Prompt, Tool, ToolCall
from tapdeck.wire.threads import HANDOFF
from tapdeck.wire.workspace import command_of
from tapdeck_inspector.analysis.additions import provider_holds_history
from tapdeck_inspector.analysis.conversations import asks_anew
from tapdeck_inspector.analysis.endings import ends_run, is_forced_by_name, takes_final_answer
from tapdeck_inspector.diagnosis.effects import Effect
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.results import ResultKind
from tapdeck_inspector.diagnosis.rules.transport import failure_code, is_minor
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, cite, delivered
from tapdeck_inspector.diagnosis.schemas import violation
from tapdeck_inspector.diagnosis.transcript import AssessedToolUse, Episode, Transcript
from tapdeck_inspector.diagnosis.verdict import QUOTE_LENGTH, Evidence

_ABOUT_AN_OUTPUT = LazyPattern(r"validation|structured (?:response|output)|final result", re.I)


def invalid_calls(run: TranscribedRun) -> Iterator[Observation]:
    for line, transcript in run.replies():
        turn = run.by_id.get(line.call)
        about: list[Hashable] = [run.step(turn)] if turn else []
        if transcript:
            about.append(transcript.episode_of[line])
        prompt = line.prompt or Prompt()
        held = transcript.lines if transcript and provider_holds_history(prompt) else ()
        for call in line.message.tool_calls:
            if flaw := _call_problem(call, prompt, (one.message for one in held)):
                evidence = line.cite(f"{call.name}({call.arguments})")
                yield Observation(flaw[0], 0.9, flaw[1], (evidence,), tuple(about))


def _call_problem(
    call: ToolCall, prompt: Prompt, held: Iterable[Message] = ()
) -> tuple[str, str] | None:
    if prompt.tools and not prompt.offers(call, held):
        return "unknown_tool", f"The model called {call.name}, which it was not offered."
    # A toolset's schemas are not in the request. Two namespaces may each have a tool of this name.
    in_toolset = call.namespace and call.namespace in prompt.toolsets
    named = [] if in_toolset else [tool for tool in prompt.tools if tool.name == call.name]
    problems = [_arguments_problem(call, tool) for tool in named] or [
        _arguments_problem(call, None)
    ]
    return problems[0] if all(problems) else None


def _arguments_problem(call: ToolCall, tool: Tool | None) -> tuple[str, str] | None:
    if tool and tool.schema is None:
        return None  # a free-form tool takes any text
    try:
        arguments = loads(call.arguments or "{}")
    except ValueError:
        return "bad_arguments", f"The arguments for {call.name} are not JSON."
    if tool and tool.schema and (problem := violation(arguments, tool.schema)):
        return (
            "bad_arguments",
            f"The arguments break {call.name}'s schema: {excerpt(problem, QUOTE_LENGTH)}",
        )
    return None


def empty_results(run: TranscribedRun) -> Iterator[Observation]:
    """Report tools that found nothing, where the answer does not say so."""
    for _, episode in run.episodes():
        empty = [use for use in episode.uses if use.kind is ResultKind.EMPTY]
        if empty and episode.got_no_data and not episode.admits_failure:
            yield Observation(
                "empty_results",
                0.45 + 0.2 * (len(empty) > 1),
                f"{plural(len(empty), 'tool call')} found nothing, and the agent did not say so.",
                tuple(use.cite_result() for use in empty),
                (episode,),
            )


def no_answer(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        episode = transcript.episodes[-1]
        if transcript.live or episode.answer or not episode.uses:
            continue
        last = transcript.waiting[-1] if transcript.waiting else episode.uses[-1]
        if last.as_text and not last.asked.message.tool_calls:
            continue  # an action that is written as text may well be the one that ends the run
        if last.kind is not ResultKind.ERROR and _is_proper_end(run, last):
            if not _was_only_required(last):
                continue
            if not _gets_run(run, transcript, last):
                yield from _perhaps_no_answer(episode, last)
                continue
        told = run.by_id.get(last.result.call) if last.result else None
        if told and not delivered(told) and run.recovered(told):
            continue  # the agent started again, and got its answer there
        restart = run.restarts.get(told.call.id if told else last.asked.call)
        if restart and restart.is_clear and told and failure_code(told) and not is_minor(told):
            continue  # the failed call is a fatal finding itself, and names the restart
        where = f"{'the result' if last.result else 'a call'} of {last.call.name}"
        summary = f"The run stops at {where}, with no answer."
        if restart:
            summary = f"One try at the task stops at {where}, with no answer. {restart.sentence}"
        evidence = [last.cite_result() if last.result else last.cite_call()]
        if last.result and last.result.call is not None:
            evidence.append(Evidence(last.result.call, None, "no answer came"))
        elif runs := run.runs_of(last):
            evidence.append(cite(runs[-1], "the tool was called, and the model was never told"))
        yield Observation("no_answer", 0.75, summary, tuple(evidence), (episode,), fatal=True)


def unanswered_question(run: TranscribedRun) -> Iterator[Observation]:
    """Report a conversation that is compacted for the user's next question, and then stops."""
    ends = {turn.call.conversation: turn for turn in run.turns}
    for turn in () if run.live else ends.values():
        if delivered(turn) and asks_anew(turn):
            yield Observation(
                "no_answer",
                0.75,
                "The user's last message got no answer. The last call was only a side call, such as"
                " one for a title or a summary.",
                (cite(turn, "no answer came"),),
                (run.episode(turn),),
                fatal=True,
            )


def _is_proper_end(run: TranscribedRun, use: AssessedToolUse) -> bool:
    """Return whether a run may end on this call: a completed handoff, or a final-answer tool."""
    prompt = use.asked.prompt or Prompt()
    in_a_log = use.result and use.result.call is None
    traced = any(delivered(one) and describe(one.call.source).rebuilt for one in run.runs_of(use))
    handed_off = (in_a_log or traced) and HANDOFF.match(use.call.name)
    return may_end_run(use.call, prompt) or bool(handed_off and not _call_problem(use.call, prompt))


def _was_only_required(use: AssessedToolUse) -> bool:
    """Return whether a call passes for an answer only because the model had to call some tool."""
    prompt = use.asked.prompt or Prompt()
    chosen = takes_final_answer(use.call) or is_forced_by_name(use.call, prompt)
    return ends_run(use.call, prompt) and not chosen


def _gets_run(run: TranscribedRun, transcript: Transcript, last: AssessedToolUse) -> bool:
    """Return whether the agent is known to run this tool, and not just to read its arguments."""
    if command_of(last.call) is not None or run.runs_of(last):
        return True
    # A client answers a structured output too: with a complaint, or to go on with the chat.
    same = [use for use in transcript.uses if use.name == last.name and use.kind is ResultKind.DATA]
    return any(not _ABOUT_AN_OUTPUT.search(use.gist[:200]) for use in same)


def _perhaps_no_answer(episode: Episode, last: AssessedToolUse) -> Iterator[Observation]:
    """Report a last call that is named like an action (`get_order`), and not like a schema."""
    if last.effect is not Effect.UNKNOWN and last.call.name[0].islower():
        summary = (
            f"The run stops at a call of {last.call.name}. The request forced a tool call, so"
            " this is fine if the agent only wanted the arguments, as structured output."
        )
        yield Observation("no_answer", 0.55, summary, (last.cite_call(),), (episode,))


def may_end_run(call: ToolCall, prompt: Prompt) -> bool:
    """Return whether this is a sound call that was forced, or that gives the final answer."""
    return ends_run(call, prompt) and not _call_problem(call, prompt)


def crash(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        if transcript.crash:
            summary = "The log says that the run ended in an error, or did not finish."
            about = (transcript.episodes[-1],)
            yield Observation("run_error", 0.95, summary, (transcript.crash,), about, fatal=True)


def silent_failure(run: TranscribedRun) -> Iterator[Observation]:
    """Report what a drill saw of its cell that the tape does not show: the output, and --verify."""
    cell = run.cell
    if cell is None or not (cell.verdict == "silent" or cell.verify_said):
        return
    summary = f"The drill graded this run as {cell.verdict}. {cell.summary}"
    if cell.verify_said and "--verify" not in summary:
        summary += " --verify failed too."
    quotes = [f"--verify said: {line}" for line in cell.verify_said] or ["the last call of the run"]
    faulted = [turn for turn in run.turns if turn.call.injections]
    about = (*map(run.step, faulted), *map(run.episode, faulted))
    evidence = tuple(cite(run.turns[-1], text) for text in quotes)
    # A repeated effect is the worse symptom, and stays the end of its chain.
    linked = about if cell.verdict == "silent" else ()
    yield Observation("silent_failure", 0.95, summary, evidence, linked, fatal=True)


RULES = (invalid_calls, empty_results, no_answer, unanswered_question, crash, silent_failure)
