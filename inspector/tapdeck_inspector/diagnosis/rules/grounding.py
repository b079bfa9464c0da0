"""Rules for answers that their sources do not support, or that the user rejects."""

from collections.abc import Iterator

from tapdeck.text import excerpt, plural
from tapdeck_inspector.diagnosis import language
from tapdeck_inspector.diagnosis.figures import Figure, NumberIndex, claims, derived, numbers
from tapdeck_inspector.diagnosis.results import ResultKind
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun
from tapdeck_inspector.diagnosis.transcript import Episode, Line, Transcript
from tapdeck_inspector.diagnosis.verdict import QUOTE_LENGTH, Grounding


def ungrounded_answers(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        stated = [
            (episode, episode.answer, figures)
            for episode in transcript.episodes
            if episode.answer and (figures := claims(episode.answer.message.text))
        ]
        unseen = any(line.message.attachments for line in transcript.lines)
        if not stated or unseen or transcript.partial:
            continue
        given = (
            "" if ln.message.role == "assistant" else ln.message.text for ln in transcript.lines
        )
        sources = NumberIndex(given)
        fed = any(document.relevant for document in transcript.documents)
        fed = fed or any(use.kind is ResultKind.DATA for use in transcript.uses)
        established: list[float] = []
        for episode, answer, figures in stated:
            if loose := _unsupported(episode, figures, sources, established):
                yield _ungrounded(episode, answer, loose, len(figures), fed)


def _unsupported(
    episode: Episode, figures: list[Figure], sources: NumberIndex, established: list[float]
) -> list[Figure]:
    """Return the figures that are neither found nor computed. Add the others to `established`."""
    found = {figure: sources.support(figure, episode.answer_index) for figure in figures}
    start = len(established)
    established += [figure.value for figure in figures if found[figure]]
    nearby = [episode.question, *(use.result for use in episode.uses[-2:])]
    texts = (line.message.text[: language.OPENING] for line in nearby if line)
    given = [number.value for text in texts for number in numbers(text)]
    loose = []
    for figure in (figure for figure in figures if not found[figure]):
        if any(derived(figure, known) for known in (established[start:], established, given)):
            established.append(figure.value)
        else:
            loose.append(figure)
    return loose


def _ungrounded(
    episode: Episode, answer: Line, loose: list[Figure], stated: int, fed: bool
) -> Observation:
    text = answer.message.text
    admitted = episode.admits_failure or episode.says(language.HEDGE)
    # With data to hand, a figure that is not in it has more likely been computed than made up.
    confidence = 0.2 + 0.2 * (not fed) + 0.15 * (len(loose) > 1) + 0.1 * (len(loose) == stated)
    confidence += 0.25 * episode.got_no_data - 0.25 * admitted
    shown = ", ".join(figure.text.strip() for figure in loose[:5])
    return Observation(
        "ungrounded_answer",
        max(confidence, 0.1),
        f"{plural(len(loose), 'figure')} in the answer cannot be found in the prompt, a document"
        f" or a tool result: {excerpt(shown, QUOTE_LENGTH)}.",
        (answer.cite(around=text.find(loose[0].text)),),
        (episode,),
        fatal=episode.got_no_data and not admitted,
    )


def off_topic_answers(run: TranscribedRun) -> Iterator[Observation]:
    """Report an answer that changes the subject after its tools gave nothing."""
    for transcript, episode in run.episodes():
        if (
            not (episode.question and episode.answer and episode.got_no_data)
            or episode.admits_failure
        ):
            continue
        if episode.says(language.SUCCESS) and episode.uses[-1].kind is ResultKind.ERROR:
            continue  # a bare "Done" is a false success, not a change of subject
        question, answer = episode.question.message.text, episode.answer.message.text
        share = language.coverage(question, answer)
        if share is None or answer.rstrip().endswith(("?", "？")):
            continue  # asking the user for more is a fair reaction to finding nothing
        # What both the user and the tool's name speak of is the subject: a flight, an order.
        subject = language.terms(question) & language.terms(
            " ".join(u.call.name for u in episode.uses)
        )
        if subject & language.terms(answer) or share >= (0.75 if subject else 0.5):
            continue
        confidence = 0.3 + 0.2 * (share == 0) + 0.2 * bool(subject)
        yield Observation(
            "off_topic_answer",
            confidence + 0.25 * _corrected(transcript, episode),
            "The tools found nothing, and the answer is about something other than the question.",
            (episode.answer.cite(), episode.question.cite()),
            (episode,),
            fatal=True,
        )


def _corrected(transcript: Transcript, episode: Episode) -> bool:
    if (reaction := episode.reaction) is None:
        return False
    said = reaction.message.text[: language.OPENING]
    if reaction is transcript.feedback or language.CORRECTION.search(said):
        return True
    if not (episode.question and episode.answer and episode.got_no_data) or episode.admits_failure:
        return False
    # The answer had no data and did not say so, so a weaker sign of objection is enough.
    answer = episode.answer.message.text
    if answer.rstrip().endswith(("?", "？")):
        return False
    passed_over = language.terms(episode.question.message.text) - language.terms(answer)
    asks_again = passed_over & language.terms(said) and language.terms(answer) & language.terms(
        said
    )
    return bool(asks_again or language.DISSENT.search(said))


def corrected_answers(run: TranscribedRun) -> Iterator[Observation]:
    for transcript, episode in run.episodes():
        if episode.answer and episode.reaction and _corrected(transcript, episode):
            yield Observation(
                "corrected_answer",
                0.6 + 0.3 * (episode.reaction is transcript.feedback or episode.got_no_data),
                "The user says that the answer was wrong.",
                (episode.answer.cite(), episode.reaction.cite()),
                (episode,),
                fatal=episode.reaction is transcript.lines[-1],
            )


def grounding(run: TranscribedRun) -> Grounding:
    kinds = [use.kind for t in run.transcripts for use in t.uses if use.kind is not None]
    documents = sum(len(transcript.documents) for transcript in run.transcripts)
    disclosed = (
        episode.answer.cite()
        for transcript, episode in run.episodes()
        if episode.answer
        and (episode.got_no_data or not (episode.uses or len(transcript.episodes) > 1))
        and episode.says(language.NO_DATA)
    )
    return Grounding(
        len(kinds) + documents, kinds.count(ResultKind.DATA) + documents, tuple(disclosed)
    )


RULES = (ungrounded_answers, off_topic_answers, corrected_answers)
