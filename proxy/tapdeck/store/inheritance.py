"""Passes on to the rest of a conversation what it had through calls that are being pruned.

How it works. A message is listed, for search and SQL, under the call that first brought it to its
conversation. When that call goes, the message moves to the first remaining call that sent it too.

    call  request         listed before            after pruning call 2
    1     A               A, and its answer B      the same
    2     A B C (a 429)   C
    3     A B C           its answer D             C, and its answer D

Messages only move, so there are never more rows than before. Requests share their past, and each
shared part is read once, so the work follows the conversation's length.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tapdeck.records import Turn
from tapdeck.store.filter import Filter
from tapdeck.store.messages import MessageRow, MessageWriter, parts
from tapdeck.store.queries import Queries
from tapdeck.store.rows import Rows
from tapdeck.store.tool_results import ToolResultWriter
from tapdeck.wire.history import History
from tapdeck.wire.model import Message
from tapdeck.wire.threads import Place

_LISTED = """
select message_id, role, tool_name, tool_call_id, text
from mentions cross join message_rows m on m.id = message_id
where call_id = ? and (side = 'request' or ?) order by side, position
"""
_LOST_RESULTS = """
create temp table results as
select call_id, position, result_call as gone, message_id, null as heir from tool_results
where result_call in (select id from temp.selected)
"""


def pass_on(store: Queries) -> None:
    """Repair the conversations of the calls in `temp.selected`.

    Those calls must be gone from `call_rows`, with their tool calls, and still be in `mentions`.
    """
    db = store.connection
    pruned: dict[int, dict[int, int | None]] = defaultdict(dict)
    for conversation, id, retry_of in db.execute(
        "select conversation, id, retry_of from temp.selected s where exists "
        "(select 1 from call_rows c where c.conversation = s.conversation and c.id > s.id)"
    ):
        pruned[conversation][id] = retry_of
    db.execute(_LOST_RESULTS)
    db.execute("create index temp.results_by_call on results (gone, message_id)")
    db.execute("delete from tool_results where result_call in (select id from temp.selected)")
    unanswered = {call for (call,) in db.execute("select call_id from temp.results")}
    for conversation, calls in pruned.items():
        turns = store.turns(Filter(conversation=conversation))
        _move_messages(store, turns, sorted(calls))
        _pair_again(store, turns, unanswered)
        _relink(store, turns, calls)
    db.execute(
        "insert into tool_results select call_id, position, heir, message_id from temp.results "
        "where heir is not null"
    )
    db.execute("drop table temp.results")


def _move_messages(store: Queries, turns: list[Turn], pruned: list[int]) -> None:
    db = store.connection
    # For each message, the pruned calls that listed it and have found no successor yet.
    orphans: dict[MessageRow, list[int]] = defaultdict(list)
    ids: dict[MessageRow, int] = {}

    def listed(call: int, *, answer: bool) -> list[MessageRow]:
        found = [(MessageRow(*row), id) for id, *row in db.execute(_LISTED, (call, answer))]
        ids.update(found)
        return [row for row, _ in found]

    waiting, heirs = pruned[::-1], []
    for call, sent in _first_sent(turns):
        while waiting and waiting[-1] < call:
            for row in listed(gone := waiting.pop(), answer=True):
                orphans[row].append(gone)
        if not any(orphans.get(row) for row in sent):
            continue
        own, merged = Counter(listed(call, answer=False)), []
        for row in reversed(sent):
            if own[row]:
                own[row] -= 1
            elif orphans.get(row):
                gone = orphans[row].pop()
                if row.role == "tool":
                    heirs.append((call, gone, ids[row]))
            else:
                continue
            merged.append(row)
        db.execute("delete from mentions where call_id = ? and side = 'request'", (call,))
        db.executemany(
            "insert into mentions values (?, 'request', ?, ?)",
            [(call, n, ids[row]) for n, row in enumerate([*merged[::-1], *own.elements()], 1)],
        )
    db.executemany("update temp.results set heir = ? where gone = ? and message_id = ?", heirs)


def _first_sent(turns: list[Turn]) -> Iterator[tuple[int, list[MessageRow]]]:
    """Yield each call with the part of its request that none of the calls before it shares."""
    instructions: set[str] = set()
    histories: set[int] = set()  # by identity: calls that share a past share its objects
    for turn in turns:
        new = []
        for history in turn.prompt.history.prefixes():
            if id(history) in histories or history.last is None:
                break
            histories.add(id(history))
            new.append(history.last)
        if turn.prompt.instructions not in instructions:
            instructions.add(turn.prompt.instructions)
            new.append(Message("system", turn.prompt.instructions))
        yield turn.call.id, list(parts(reversed(new)))


def _pair_again(store: Queries, turns: list[Turn], unanswered: set[int]) -> None:
    """Pair tool calls whose results were pruned with those that another attempt brought."""
    rows = Rows(store.connection)
    results, messages = ToolResultWriter(rows), MessageWriter(rows)
    askers = {turn.call.id: _answer_key(turn) for turn in turns if turn.call.id in unanswered}
    for turn in turns:
        call = turn.call
        if call.conversation is None or call.parent not in askers:
            continue
        # After an earlier prune, a parent may be an ancestor from several answers back.
        prefixes = turn.prompt.history.prefixes()
        answers = (past.key for past in prefixes if past.last and past.last.role == "assistant")
        if next(answers, None) in (askers[call.parent], None):
            place = Place(call.conversation, call.parent, call.retry_of)
            results.asked(call.id, place, turn.prompt.history, messages)
    rows.flush()


def _relink(store: Queries, turns: list[Turn], pruned: dict[int, int | None]) -> None:
    """Point `retry_of` at the last remaining attempt, and `parent` at the nearest true ancestor.

    That is the remaining call whose answer is the latest in the request's history, if any is.
    """
    attempts: dict[int | None, int | None] = {}
    for gone, earlier in sorted(pruned.items()):
        attempts[gone] = attempts.get(earlier, earlier)
    answered: dict[bytes, int] = {}
    for turn in turns:
        call, history = turn.call, turn.prompt.history
        if call.parent in pruned or call.retry_of in pruned:
            parent = _ancestor(history, answered) if call.parent in pruned else call.parent
            store.connection.execute(
                "update call_rows set parent = ?, retry_of = ? where id = ?",
                (parent, attempts.get(call.retry_of, call.retry_of), call.id),
            )
        answer = turn.reply.message
        if answer.text or answer.tool_calls:
            answered[_answer_key(turn)] = call.id


def _answer_key(turn: Turn) -> bytes:
    """Return the key of a call's history once its answer is added, as the next call sends it."""
    return turn.prompt.history.extend([turn.reply.message]).key


def _ancestor(history: History, answered: dict[bytes, int]) -> int | None:
    return next((answered[past.key] for past in history.prefixes() if past.key in answered), None)
