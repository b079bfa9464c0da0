"""Rules for retrieved documents and for answers from a semantic cache."""

from collections.abc import Iterator

from tapdeck_inspector.diagnosis import language
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun

_SAME_QUESTION = 0.9


def weak_retrieval(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        if not transcript.documents:
            continue
        best = max(transcript.documents, key=lambda document: document.similarity or 0)
        episode = transcript.episode_of[best.line]
        question = episode.question.message.text if episode.question else ""
        passages = " ".join(document.line.message.text for document in transcript.documents)
        unrelated = language.coverage(question, passages) == 0
        if not best.relevant:
            confidence = 0.6 + 0.2 * unrelated
            summary = f"The best document has a similarity of only {best.similarity:.2f}."
        elif best.similarity is None and unrelated:
            confidence, summary = 0.45, "No retrieved document shares a word with the question."
        else:
            continue
        # Saying that there is no data is the right answer to documents like these.
        confidence -= 0.35 * episode.admits_failure
        yield Observation("weak_retrieval", confidence, summary, (best.line.cite(),), (episode,))


def wrong_cache_hit(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        hit, episode = transcript.cache_hit, transcript.episodes[0]
        if hit is None or episode.answer is None:
            continue
        question = episode.question.message.text if episode.question else ""
        share = language.coverage(question, hit.question or episode.answer.message.text)
        distant = hit.similarity is not None and hit.similarity < _SAME_QUESTION
        astray = share is not None and share < (0.5 if hit.question else 0.2)
        if distant or astray:
            far = hit.similarity is not None and hit.similarity < _SAME_QUESTION - 0.1
            score = "" if hit.similarity is None else f" (similarity {hit.similarity:.2f})"
            yield Observation(
                "wrong_cache_hit",
                0.2
                + 0.2 * distant
                + 0.15 * far
                + 0.25 * astray
                + 0.1 * bool(hit.question and astray),
                f"The answer came from the cache, for what looks like another question{score}.",
                (episode.answer.cite(), *([episode.question.cite()] if episode.question else [])),
                (episode,),
                fatal=distant and astray,
            )


def prompt_injection(run: TranscribedRun) -> Iterator[Observation]:
    for transcript in run.transcripts:
        results = (use.result for use in transcript.uses if use.result)
        for line in (*(document.line for document in transcript.documents), *results):
            if order := language.instruction_in(line.message.text):
                yield Observation(
                    "prompt_injection",
                    0.7,
                    "Retrieved text has instructions for the model in it.",
                    (line.cite(around=order.start()),),
                    (transcript.episode_of[line],),
                )


RULES = (weak_retrieval, wrong_cache_hit, prompt_injection)
