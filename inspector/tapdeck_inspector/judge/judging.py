"""Takes one run to the judge, and comes back with a verdict."""

import hashlib
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck.text import escape_controls, excerpt, plural
from tapdeck.wire.tokens import estimate_tokens
from tapdeck_inspector.analysis.totals import total
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.verdict import HINT, Diagnosis, Judgement
from tapdeck_inspector.judge import keeping
from tapdeck_inspector.judge.answers import JudgeAnswer, read_answer
from tapdeck_inspector.judge.asking import Judge, WindowTooSmall
from tapdeck_inspector.judge.findings import JudgeVerdict, gravest
from tapdeck_inspector.judge.passages import passages, without_cut_secrets
from tapdeck_inspector.judge.prompts import (
    INSTRUCTIONS,
    SMALLEST_WINDOW,
    Case,
    Prompts,
    write_prompts,
)
from tapdeck_inspector.terminal import one_line

_DESCRIPTION_LENGTH = 400


def judge_run(
    judge: Judge,
    run: TranscribedRun,
    diagnosis: Diagnosis,
    of: Tape | str,
    expect: str,
    mute: Collection[str],
    db: Path,
) -> JudgeVerdict:
    """Return the verdict on a run, given what the rules found. It is `of` a stored tape or a file.

    It says on stderr what it will send and where, unless all the answers are kept already.
    """
    redact = judge.secrets.text
    name = escape_controls(redact(of)) if isinstance(of, str) else of.name
    messages = passages(run, redact)
    findings = without_cut_secrets(redact(_findings(diagnosis)), messages)
    case = Case(messages, findings, _tools(run, redact), escape_controls(redact(expect)))
    if not case.passages:
        raise TapdeckError(f"{name} has no messages that could be read, so no judge was asked.")
    label = Label(f"judge-{_hash(judge.name, str(judge.window), name)}", owner=name)
    with Store.open(db, write=True) as store:
        hearing = _Hearing(judge, store, label)
        prompts, answers = hearing.hear(case)
        answer, finding = gravest(answers, case.passages, mute)
        spent = total(store.calls(Filter(ids=tuple(hearing.calls))))
        judgement = Judgement(
            judge=judge.name,
            failed=answer.failed,
            summary=answer.summary,
            expect=case.expect or None,
            parts=len(prompts.parts),
            shortened=prompts.shortened,
            tape=label.name,
            calls=len(hearing.calls),
            input_tokens=spent.input_tokens,
            output_tokens=spent.output_tokens,
            cost_usd=None if spent.unpriced else spent.cost_usd if hearing.calls else 0.0,
            warning=hearing.warning,
        )
        verdict = JudgeVerdict(judgement, finding, answer.cause)
        if isinstance(of, Tape):
            keeping.keep_verdict(store, label, verdict, of)
    return verdict


@dataclass
class _Hearing:
    """Gets an answer for each prompt of one run, from the store or else from the judge."""

    judge: Judge
    store: Store
    label: Label
    calls: list[int] = field(default_factory=list)
    """The ids of the calls that were made now."""
    warning: str | None = None

    def hear(self, case: Case) -> tuple[Prompts, list[JudgeAnswer]]:
        """If the judge refuses a prompt as too long, begin again with half the window."""
        window = keeping.kept_window(self.store, self.label) or self.judge.window
        while True:
            prompts = write_prompts(case, window)
            try:
                return prompts, self._answers(case, prompts)
            except WindowTooSmall:
                window = min(window, prompts.tokens // len(prompts.parts) * 4 // 3) // 2
                if window < SMALLEST_WINDOW:
                    raise
                keeping.keep_window(self.store, self.label, window)

    def _answers(self, case: Case, prompts: Prompts) -> list[JudgeAnswer]:
        kept = [keeping.kept_answer(self.store, self.label, _hash(one)) for one in prompts.parts]
        if None in kept:
            self.judge.check()
            parts = f", in {len(kept)} parts" if len(kept) > 1 else ""
            notice = (
                f"tapdeck: sending the {plural(len(case.passages), 'message')} of {self.label.owner}, "
                f"redacted, and the rules' findings to {self.judge.name}: "
                f"about {prompts.tokens:,} tokens{parts}"
            )
            # A progress bar takes over `sys.stderr`, and keeps what is printed there above itself.
            print(one_line(notice), file=sys.stderr)
        return [answer or self._ask(one) for answer, one in zip(kept, prompts.parts, strict=True)]

    def _ask(self, prompt: str) -> JudgeAnswer:
        turn = self.judge.ask(prompt, self.label)
        self.calls.append(turn.call.id)
        answer = read_answer(turn.reply.message.text or turn.reply.refusal, prompt)
        keeping.keep_answer(self.store, self.label, _hash(prompt), answer)
        read, sent = turn.call.input_tokens, estimate_tokens(INSTRUCTIONS + prompt)
        if read and read < sent // 2:
            self.warning = (
                f"The judge counted {read:,} tokens of about {sent:,}, so its server may have cut "
                "the prompt. Give its real window with --judge-window."
            )
        return answer


def _findings(diagnosis: Diagnosis) -> str:
    firm = (finding for finding in diagnosis.findings if finding.confidence >= HINT)
    lines = [f"{one.code}: {one.summary} Seen in: {one.evidence[0].quote}" for one in firm]
    if diagnosis.status == "running":
        lines.append("The run is still being recorded, so it may not have ended yet.")
    return "\n".join(lines)


def _tools(run: TranscribedRun, redact: Callable[[str], str]) -> str:
    """Return a line for each tool that was offered, as its description may hold a rule."""
    prompts = (line.prompt for transcript in run.transcripts for line in transcript.lines)
    tools = {tool.name: tool.description for one in prompts if one for tool in one.tools}
    return "\n".join(
        excerpt(redact(f"{name}: {text}"), _DESCRIPTION_LENGTH) for name, text in tools.items()
    )


def _hash(*texts: str) -> str:
    return hashlib.sha256(repr((INSTRUCTIONS, *texts)).encode()).hexdigest()[:12]
