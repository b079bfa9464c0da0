"""Says where tapdeck could not read the traffic, so that silence is not taken for health."""

from collections.abc import Iterator

from tapdeck.wire.apis import runs_a_model
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, cite, delivered


def unread_calls(run: TranscribedRun) -> Iterator[Observation]:
    """It is only a hint if another model's answers were read, as when an agent draws a picture."""
    unread = [turn for turn in run.provider_calls if turn.call.kind == "other"]
    a_model_was_read = any(turn.call.kind == "model" for turn in run.turns)
    for turn in filter(delivered, unread):
        call = turn.call
        if len(unread) == len(run.turns) or runs_a_model(call.method, call.path):
            yield Observation(
                "not_read",
                0.3 if a_model_was_read else 0.6,
                "tapdeck does not read this API, so nothing is known of the answer but its status.",
                (cite(turn, f"{call.method} {call.path}"),),
            )


RULES = (unread_calls,)
