"""Saves what a proxy or a session has recorded as a tape file. pytest and sessions share the rules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.records import Call
from tapdeck.server.scope import Scope
from tapdeck.store import Filter, Store
from tapdeck.store.opening import store_of_file
from tapdeck.store.saving import Saved, existing_tape, save_tape
from tapdeck.wire.outcome import Outcome


def export_tape(
    scope: Scope, store: Store, path: Path, notes: Mapping[str, Any], name: str | None = None
) -> Saved:
    """Write the scope's tape with more `notes`, and under another `name`, unless calls were lost."""
    if problem := scope.recording_problem:
        raise TapdeckError(f"{path} was not written, as it would be incomplete: {problem}")
    own = scope.settings.label.name
    if store.find_tape(own) is None:
        store.add(own, ())
    tape = store.tape(own)
    return save_tape(
        path,
        replace(tape, name=name or own, about={**tape.about, **notes}),
        lambda: store.recordings(Filter(tape=own)),
        store.marks(own),
        scope.settings.redact,
    )


def save_test_tape(
    scope: Scope, store: Store, path: Path, notes: Mapping[str, Any], name: str | None = None
) -> Saved:
    """Save the tape of a test that passed, but never a provider's failure over a good answer.

    An agent may swallow the error of an expired key, so that its test passes all the same.
    """
    failures = _provider_failures(store.calls(Filter(tape=scope.settings.label.name)))
    if failures and (earlier := existing_tape(path)) is not None and len(earlier) > 0:
        with store_of_file(path)[0] as of_file:
            known = _provider_failures(of_file.calls(Filter()))
        if new := [failure for failure in failures if failure not in known]:
            raise TapdeckError(
                f"{path} was kept, as a call failed while recording ({new[0]}). "
                "Check the key and the upstream. To record the failure, delete the file first."
            )
    saved = export_tape(scope, store, path, notes, name)
    if failures and saved.written:
        return Saved(True, f"{saved.reason}; it holds a failed call: {failures[0]}")
    return saved


def _provider_failures(calls: list[Call]) -> list[str]:
    """Describe each failure that was not injected, not the client's own doing, and not retried."""
    retried = {call.retry_of for call in calls}
    return [
        f"HTTP {call.status}" if call.outcome is Outcome.HTTP_ERROR else str(call.outcome)
        for call in calls
        if call.outcome.failed
        and call.outcome not in (Outcome.CLIENT_DROPPED, Outcome.INTERRUPTED)
        and call.id not in retried
        and not any(one.spoils for one in call.injections)
    ]
