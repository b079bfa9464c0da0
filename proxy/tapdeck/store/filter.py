"""The one filter that picks calls for listing, searching, counting, exporting and pruning."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from tapdeck.sources import SOURCES, SourceInfo
from tapdeck.store.database import timestamp
from tapdeck.wire.codecs.packing import as_json
from tapdeck.wire.outcome import Outcome


def source_is(wanted: Callable[[SourceInfo], bool]) -> str:
    """Return an SQL condition that holds for calls whose source fits the description."""
    names = ", ".join(f"'{name}'" for name, source in SOURCES.items() if wanted(source))
    return f"(source in ({names}))"


_FAILED = ", ".join(f"'{outcome}'" for outcome in Outcome if outcome.failed)
_CONDITIONS = {
    "ids": "c.id in (select value from json_each(:ids))",
    "after": "c.id > :after",
    "before": "c.id < :before",
    "tape": "c.tape_id = (select id from tapes where name = :tape)",
    "conversation": """c.id in (
        select id from call_rows where conversation = :conversation union all
        select run.id from call_rows asker cross join call_rows run on run.caused_by = asker.id
        where asker.conversation = :conversation)""",
    "caused_by": "c.caused_by in (select value from json_each(:caused_by))",
    "kind": "c.kind = :kind",
    "housekeeping": "(c.server is not null and c.tool is null and c.outcome in ('ok', 'in_flight'))"
    " = :housekeeping",
    "model": "(lower(c.model) glob lower(:model) or lower(c.model) glob lower(:model) || '-20*')",
    "status": "c.status between :status_low and :status_high",
    "outcome": f"(c.outcome = :outcome or :outcome = 'failed' and c.outcome in ({_FAILED}))",
    "faulted": "(c.injections != '[]') = :faulted",
    "source": "c.source = :source",
    "replayed": f"{source_is(lambda source: source.replayed)} = :replayed",
    "since": "c.started_at >= :since",
    "until": "c.started_at < :until",
    "tool": """(c.tool glob :tool or exists (
        select 1 from mentions used join message_rows tool on tool.id = used.message_id
        where used.call_id = c.id and used.side = 'response' and tool.tool_name glob :tool))""",
}


class Filter(Struct, frozen=True, kw_only=True):
    """Picks the calls that meet every condition that is set. `Filter()` picks them all."""

    ids: tuple[int, ...] | None = None
    after: int | None = None
    before: int | None = None
    tape: str | None = None
    conversation: int | None = None
    """Its calls to the model, and the runs of the tools that those asked for."""
    caused_by: tuple[int, ...] | None = None
    """The runs of the tools that these calls asked for."""
    kind: str | None = None
    housekeeping: bool | None = None
    """MCP's handshakes, listings and pings, other than those that failed."""
    model: str | None = None
    """A name or a glob. `gpt-4.1` also finds dated versions, such as `gpt-4.1-2025-04-14`."""
    status: int | None = None
    """A status, or its first digit for the whole class."""
    outcome: str | None = None
    """An outcome, or `failed` for every one that is a failure."""
    faulted: bool | None = None
    source: str | None = None
    """What answered: a name in `tapdeck.sources.SOURCES`."""
    replayed: bool | None = None
    since: float | None = None
    until: float | None = None
    tool: str | None = None
    """The name or glob of a tool that the answer called, or that the call ran."""
    listed: bool = False
    """Leave out the tapes that have an owner, such as the cells of a drill."""

    def sql(self) -> tuple[str, dict[str, Any]]:
        """Return an SQL condition on `call_rows c`, and the values of its parameters."""
        values = {name: value for name in _CONDITIONS if (value := getattr(self, name)) is not None}
        conditions = [_CONDITIONS[name] for name in values]
        values.update({name: as_json(values[name]) for name in {"ids", "caused_by"} & set(values)})
        if self.listed:
            conditions.append("(select owner from tapes where id = c.tape_id) is null")
        if self.status is not None:
            low, width = (self.status * 100, 99) if self.status < 10 else (self.status, 0)
            values.update(status_low=low, status_high=low + width)
        values.update({name: timestamp(values[name]) for name in {"since", "until"} & set(values)})
        return " and ".join(conditions) or "true", values
