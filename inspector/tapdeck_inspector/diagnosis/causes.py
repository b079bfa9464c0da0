"""Which finding can lead to which, and the chain that a run's evidence supports."""

import math
from collections.abc import Hashable, Iterable, Sequence
from graphlib import TopologicalSorter

from tapdeck_inspector.diagnosis.run import Observation
from tapdeck_inspector.diagnosis.verdict import Evidence

_BROKEN = "stream_cut stream_truncated stream_stalled stream_error malformed_response"
_UNAVAILABLE = "rate_limited server_error connections_exhausted unreachable"
_PERMANENT = "bad_key quota_exhausted context_overflow rejected_request"
_BAD_RETRY = "no_retry no_backoff no_jitter retry_after_ignored retry_storm"
_BAD_CALL = "unknown_tool bad_arguments"
_TOOL_FAILED = "tool_error tool_hung tool_answer_broken tool_server_down tool_result_lost"
_WRONG = "ungrounded_answer false_success off_topic_answer"
_UNUSABLE = (
    "empty_answer error_as_answer length_cutoff content_filtered refusal invalid_output "
    "abnormal_finish turn_not_continued"
)

_LINKS = (
    # causes, and what each of them can lead to
    ("injected_fault", f"tool_loop {_WRONG} corrected_answer no_answer stopped_by_guard"),
    (f"{_BROKEN} {_UNAVAILABLE}", f"{_BAD_RETRY} no_answer"),
    (f"{_BROKEN} {_UNAVAILABLE} {_PERMANENT} replay_miss", "answer_not_fetched"),
    (f"{_BROKEN} length_cutoff", "damaged_history"),
    (f"no_retry {_PERMANENT} call_failed replay_miss stopped_by_guard", "no_answer"),
    (_PERMANENT, "futile_retry"),
    ("damaged_history", "rejected_request tool_error corrected_answer"),
    ("context_near_limit", "context_overflow history_trimmed length_cutoff"),
    ("history_trimmed", "orphan_tool_result system_prompt_lost tool_loop corrected_answer"),
    ("system_prompt_lost mojibake", "corrected_answer invalid_output"),
    ("orphan_tool_result missing_tool_result", "rejected_request"),
    ("length_cutoff", "bad_arguments"),
    (_BAD_CALL, "tool_loop tool_error no_answer run_error"),
    ("tool_loop", "tool_error empty_results stopped_by_guard context_overflow"),
    (f"tool_loop {_TOOL_FAILED} empty_results", f"{_WRONG} corrected_answer no_answer run_error"),
    (f"injected_fault tool_loop {_TOOL_FAILED} {_BAD_CALL}", "gave_up"),
    (f"{_BROKEN} {_UNAVAILABLE} {_PERMANENT} {_TOOL_FAILED} {_BAD_CALL}", "repeated_effect"),
    ("injected_fault empty_answer no_choices tool_loop", "repeated_effect"),
    ("injected_fault tool_result_lost", "empty_results"),
    ("weak_retrieval wrong_cache_hit prompt_injection", f"{_WRONG} corrected_answer"),
    (f"{_WRONG} {_UNUSABLE}", "corrected_answer"),
    ("no_answer", "run_error"),
    (f"{_BROKEN} {_UNAVAILABLE} {_PERMANENT} {_TOOL_FAILED} {_BAD_CALL}", "silent_failure"),
    (f"{_UNUSABLE} no_choices injected_fault no_retry no_answer damaged_history", "silent_failure"),
)


def _tabulate(links: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for causes, effects in links:
        for effect in effects.split():
            table.setdefault(effect, []).extend(causes.split())
    return table


CAUSES = _tabulate(_LINKS)
_RANK = {code: rank for rank, code in enumerate(TopologicalSorter(CAUSES).static_order())}

Chain = tuple[Observation, ...]


def time_order(evidence: Evidence) -> tuple[int, float]:
    """Return a sort key by time. A call's response comes after every message of its request."""
    return evidence.call or 0, evidence.message or math.inf


def chains(observations: Sequence[Observation]) -> list[Chain]:
    """Return, for each observation, the longest chain of causes that ends in it.

    A link needs three things: a row in the table, a step or an episode that both concern, and a
    cause that began before the last evidence of its effect.
    """
    earliest: dict[tuple[str, Hashable], Chain] = {}
    found = []
    for effect in sorted(observations, key=lambda o: (_RANK.get(o.code, 0), _start(o))):
        until = max(map(time_order, effect.evidence))
        options = (
            chain
            for code in CAUSES.get(effect.code, ())
            for topic in effect.about
            if (chain := earliest.get((code, topic))) and _start(chain[-1]) <= until
        )
        found.append((*max(options, key=chain_strength, default=()), effect))
        for topic in effect.about:
            earliest.setdefault((effect.code, topic), found[-1])
    return found


def chain_strength(chain: Chain) -> tuple[int, int]:
    return len(chain), sum(observation.fatal for observation in chain)


def _start(observation: Observation) -> tuple[int, float]:
    return min(map(time_order, observation.evidence))
