"""An answer of Redis's help-centre demo: retrieval with a semantic cache in front of it."""

from typing import Any

from tapdeck.wire.lenient import as_object, as_text
from tapdeck_inspector.diagnosis.adapters.builder import TranscriptBuilder
from tapdeck_inspector.diagnosis.transcript import CacheHit, Transcript
from tapdeck_inspector.traces.values import number, pick


def fits(log: Any) -> bool:
    return "answer" in as_object(log) and bool({"sources", "from_cache"} & log.keys())


def read(log: Any) -> list[Transcript]:
    response, builder = as_object(log), TranscriptBuilder()
    if response.get("answer") is None:
        return []
    question = pick(response, "query", "question")
    cached = str(response.get("from_cache")).strip().lower() in ("true", "1")
    builder.ask(question)
    if response.get("sources") or not cached:
        builder.retrieve("retrieval", question, response.get("sources"))
    builder.answer(response["answer"])
    if cached:
        first_asked = as_text(pick(response, "cached_query", "cached_question")) or None
        builder.transcript.cache_hit = CacheHit(
            number(response.get("cache_similarity")), first_asked
        )
        builder.transcript.partial = True  # the answer's own sources were not kept with it
    return [builder.transcript]
