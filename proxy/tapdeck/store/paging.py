"""Pages back through a list of calls that is shown newest first."""

from tapdeck.store.filter import Filter
from tapdeck.store.store import Store


def newer_page(store: Store, filter: Filter, before: int, size: int) -> int | None:
    """Return the `before` of the page that precedes this one, or None if that is the first page."""
    condition, values = filter.sql()
    found = store.connection.execute(
        f"select c.id from call_rows c where c.id >= :oldest and {condition} "
        "order by c.id limit 1 offset :size",
        {**values, "oldest": before, "size": size},
    )
    return next((id for (id,) in found), None)
