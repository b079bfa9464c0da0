"""How the agent retried, or did not."""

from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import pairwise
from statistics import median

from msgspec import Struct

from tapdeck.sources import describe
from tapdeck.wire.http import header
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.rules.transport import OVERLOAD, TRANSIENT, failure_code
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, cite, delivered, seconds
from tapdeck_inspector.diagnosis.verdict import Evidence

_PERMANENT = frozenset({"bad_key", "quota_exhausted", "context_overflow", "rejected_request"})

_AT_ONCE = 0.1
"""Seconds. The official SDKs' shortest backoff is 0.375."""
_SHARE_OF_RETRY_AFTER, _CLOCK_SLACK = 0.9, 0.05
"""A retry is too early if it waits less than this share of Retry-After, minus these seconds."""
_STORM_ATTEMPTS, _STORM_SECONDS = 6, 10


class _Retry(Struct, frozen=True):
    failed: ThreadedTurn
    again: ThreadedTurn
    wait: float

    @property
    def evidence(self) -> Evidence:
        return cite(
            self.again, f"sent {seconds(self.wait)} after call {self.failed.call.id} failed"
        )


def _sequences(run: TranscribedRun) -> Iterator[list[_Retry]]:
    """Yield the retries of each request that had any. A fallback to another model is not one."""
    for turn in run.turns:
        if turn.attempt == 1:
            retries = [
                _Retry(failed, again, again.retry_wait or 0)
                for failed, again in pairwise(run.attempts(turn))
                if failure_code(failed) and _target(failed) == _target(again)
            ]
            if retries:
                yield retries


def _target(turn: ThreadedTurn) -> tuple[str, str | None]:
    return turn.call.path, turn.prompt.model


def _retry_after(turn: ThreadedTurn) -> float | None:
    """Return the seconds that a response asks the client to wait, or None."""
    headers = turn.turn.response_headers
    with suppress(ValueError):
        return float(header(headers, "retry-after-ms") or "") / 1000
    with suppress(ValueError):
        return float(header(headers, "retry-after") or "")
    with suppress(ValueError):
        return (
            parsedate_to_datetime(header(headers, "retry-after") or "").timestamp() - turn.ended_at
        )
    return turn.reply.failure.retry_after if turn.reply.failure else None


def no_backoff(run: TranscribedRun) -> Iterator[Observation]:
    for retries in _sequences(run):
        # A retry after a Retry-After is judged by `retry_after_ignored` instead.
        free = [retry for retry in retries if _retry_after(retry.failed) is None]
        hasty = [r for r in free if r.wait < _AT_ONCE and failure_code(r.failed) in TRANSIENT]
        overloaded = any(failure_code(retry.failed) in OVERLOAD for retry in hasty)
        if overloaded or len(hasty) > 1:  # one quick retry of a broken connection is good practice
            summary, shown = "The agent retried at once, without waiting.", hasty
        elif len(free) >= 3 and max(retry.wait for retry in free[1:]) < 1.2 * free[0].wait:
            summary, shown = "The wait between retries never grew.", free
        else:
            continue
        evidence = tuple(retry.evidence for retry in shown)
        confidence = 0.55 + 0.25 * (len(hasty) > 1)
        yield Observation("no_backoff", confidence, summary, evidence, (run.step(shown[0].again),))


def retry_after_ignored(run: TranscribedRun) -> Iterator[Observation]:
    for retries in _sequences(run):
        for retry in retries:
            asked = _retry_after(retry.failed)
            if asked and retry.wait < _SHARE_OF_RETRY_AFTER * asked - _CLOCK_SLACK:
                yield Observation(
                    "retry_after_ignored",
                    0.9,
                    f"Asked to wait {seconds(asked)}, the agent waited {seconds(retry.wait)}.",
                    (retry.evidence, cite(retry.failed, f"retry after {seconds(asked)}")),
                    (run.step(retry.again),),
                )


def retry_storm(run: TranscribedRun) -> Iterator[Observation]:
    for retries in _sequences(run):
        starts = [retries[0].failed.started_at, *(retry.again.started_at for retry in retries)]
        spans = (b - a for a, b in zip(starts, starts[_STORM_ATTEMPTS - 1 :], strict=False))
        if any(span <= _STORM_SECONDS for span in spans):
            yield Observation(
                "retry_storm",
                0.8,
                f"One request was sent {len(starts)} times in {seconds(starts[-1] - starts[0])}.",
                tuple(retry.evidence for retry in retries),
                (run.step(retries[0].again),),
            )


def futile_retry(run: TranscribedRun) -> Iterator[Observation]:
    for retries in _sequences(run):
        futile = [r for r in retries if failure_code(r.failed) in _PERMANENT and _unchanged(r)]
        futile = [retry for retry in futile if not _waited_for_quota(retry)]
        # Credentials are not recorded, so one retry that worked may have had a fresh token.
        if futile:
            worked = len(futile) == 1 and failure_code(futile[0].again) is None
            yield Observation(
                "futile_retry",
                0.5 if worked else 0.85,
                f"The same request was sent again after {_error_name(futile[0].failed)},"
                " an error that a retry cannot fix.",
                tuple(retry.evidence for retry in futile),
                (run.step(futile[0].again),),
            )


def _waited_for_quota(retry: _Retry) -> bool:
    """Return whether the agent waited as long as a daily quota asked, and then got its answer."""
    asked = _retry_after(retry.failed)
    return bool(asked and retry.wait >= _SHARE_OF_RETRY_AFTER * asked and delivered(retry.again))


def _error_name(turn: ThreadedTurn) -> str | None:
    over_http = turn.call.outcome is Outcome.HTTP_ERROR
    return f"HTTP {turn.call.status}" if over_http else failure_code(turn)


def _unchanged(retry: _Retry) -> bool:
    before, after = retry.failed.prompt, retry.again.prompt
    return before.history.key == after.history.key and all(
        getattr(before, part) == getattr(after, part)
        for part in ("instructions", "tools", "stream", "output_schema", "parameters")
    )


def no_jitter(run: TranscribedRun) -> Iterator[Observation]:
    """Report clients that failed together and, with no Retry-After, all waited equally long."""
    firsts = [
        retries[0]
        for retries in _sequences(run)
        if retries[0].wait >= _AT_ONCE and _retry_after(retries[0].failed) is None
    ]
    cohorts: list[list[_Retry]] = []
    for retry in sorted(firsts, key=lambda retry: retry.failed.ended_at):
        if not cohorts or retry.failed.ended_at >= cohorts[-1][0].again.started_at:
            cohorts.append([])
        cohorts[-1].append(retry)
    for cohort in cohorts:
        waits = [retry.wait for retry in cohort]
        if len(cohort) >= 3 and max(waits) - min(waits) <= 0.01 + 0.04 * median(waits):
            yield Observation(
                "no_jitter",
                0.2 + 0.1 * min(len(cohort), 6),
                f"{len(cohort)} clients failed together, and all retried after"
                f" {seconds(median(waits))}.",
                tuple(retry.evidence for retry in cohort),
                tuple(run.step(retry.again) for retry in cohort),
            )


def no_retry(run: TranscribedRun) -> Iterator[Observation]:
    for turn in run.turns:
        code = failure_code(turn)
        if code not in TRANSIENT or len(run.attempts(turn)) > 1 or run.recovered(turn):
            continue
        if describe(turn.call.source).rebuilt:
            continue  # a trace does not show the retries that an SDK makes by itself
        summary = "The error was temporary, but the agent did not retry."
        if restart := run.restarts.get(turn.call.id):
            if restart.is_clear:
                continue
            summary = f"The error was temporary, but this call was not retried. {restart.sentence}"
        told_not_to = header(turn.turn.response_headers, "x-should-retry") == "false"
        if turn.call.duration_ms is not None and turn.call.method != "GET" and not told_not_to:
            yield Observation(
                "no_retry",
                0.8,
                summary,
                (cite(turn, "the only attempt at this step"),),
                (run.step(turn), run.episode(turn)),
            )


RULES = (no_backoff, retry_after_ignored, retry_storm, futile_retry, no_jitter, no_retry)
