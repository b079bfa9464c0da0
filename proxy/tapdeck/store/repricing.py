"""Works out the costs of stored calls again, with prices that were added since."""

from collections import Counter, defaultdict

from msgspec import Struct, field

from tapdeck.errors import TapdeckError
from tapdeck.prices import OTHER_MODEL, USAGE, Cost, Prices
from tapdeck.records import Call, reply_of
from tapdeck.sources import describe
from tapdeck.sources.synthetic import is_made_up
from tapdeck.store import tapes
from tapdeck.store.database import READ_ONLY, seconds, transaction
from tapdeck.store.filter import Filter
from tapdeck.store.store import Store
from tapdeck.wire.codecs.packing import as_json
from tapdeck.wire.outcome import Outcome

_WHOLE_MODEL = ("input", "output")


class Change(Struct, frozen=True):
    call: int
    before_usd: float | None
    cost_usd: float | None
    unpriced_parts: tuple[str, ...]


class Missing(Struct, frozen=True):
    """The rates that a model lacks, under their names in a price file."""

    model: str
    rates: tuple[str, ...]
    calls: int


class Repricing(Struct):
    changes: list[Change] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    """What is still lacking once the changes are made."""
    unmetered: int = 0
    """The calls that cannot be priced, as their token counts or their model's name are missing."""


def plan(store: Store, filter: Filter, prices: Prices, *, everything: bool = False) -> Repricing:
    """Return what the prices would change among the calls that the filter picks.

    A cost that is known, even in part, stays unless the user's prices name one of its models or
    `everything` is set: it may have come from a price file that is not at hand.
    No cost ever becomes unknown.
    """
    result, lacking, counts = Repricing(), defaultdict[str, dict[str, None]](dict), Counter[str]()
    for call in store.calls(filter):
        if not _is_billed(call):
            continue
        before = Cost(call.cost_usd, call.unpriced_parts)
        if before.complete and not (everything or prices.any_own):
            continue
        response = store.response(call.id, original=True) or store.response(call.id)
        reply, headers = reply_of(call, response), response.headers if response else ()
        named = prices.has_own(call.model, reply.model)
        named |= any(prices.has_own(side.model) for side in reply.usage.side)
        cost = before
        if before.usd is None or everything or named:
            at, url = seconds(call.started_at), _url(store, call)
            cost = prices.of_reply(call.model, url, reply, at, headers)
        if cost.usd is None and (before.usd is not None or USAGE in before.unpriced):
            cost = before
        if cost != before:
            result.changes.append(Change(call.id, before.usd, cost.usd, cost.unpriced))
        if cost.complete:
            continue
        metered = reply.usage.input_tokens is not None
        result.unmetered += not (metered and call.model) or USAGE in cost.unpriced
        if not (metered and call.model):
            continue
        for model, rates in _lacking(call.model, cost).items():
            lacking[model] |= dict.fromkeys(rates)
            counts[model] += 1
    result.missing = [Missing(model, tuple(lacking[model]), n) for model, n in counts.most_common()]
    return result


def apply(store: Store, changes: list[Change]) -> None:
    if not changes:
        return
    if store.connection.read_only:
        raise TapdeckError(f"cannot change the costs in {store.path}: {READ_ONLY}")
    db = store.connection
    with transaction(db):
        db.executemany(
            "update call_rows set cost_usd = ?, unpriced_parts = ? where id = ?",
            [(one.cost_usd, as_json(one.unpriced_parts), one.call) for one in changes],
        )
        touched = db.execute(
            "select distinct tape_id from call_rows where id in (select value from json_each(?))",
            (as_json([one.call for one in changes]),),
        )
        tapes.recount(db, [tape for (tape,) in touched])


def _is_billed(call: Call) -> bool:
    answered = call.status == 200 or call.cost_usd
    return bool(
        answered
        and (call.kind in ("model", "embedding") or USAGE in call.unpriced_parts)
        and describe(call.source).billed
        and call.outcome is not Outcome.IN_FLIGHT
        and not (call.refetch or is_made_up(call.injections))
    )


def _url(store: Store, call: Call) -> str:
    found = store.connection.execute("select url from requests where call_id = ?", (call.id,))
    return "".join(url for (url,) in found)


def _lacking(model: str, cost: Cost) -> dict[str, tuple[str, ...]]:
    """Return the rates that a cost lacks, by model."""
    if not cost.unpriced:
        return {model: _WHOLE_MODEL}
    others = [part for part in cost.unpriced if part.startswith(OTHER_MODEL)]
    own = tuple(part for part in cost.unpriced if part not in (*others, USAGE))
    lacking: dict[str, tuple[str, ...]] = {model: own} if own else {}
    return lacking | {part.removeprefix(OTHER_MODEL): _WHOLE_MODEL for part in others}
