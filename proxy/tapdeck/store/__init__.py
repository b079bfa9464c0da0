"""The SQLite store: its schema, the writer that fills it and the queries that read it."""

from tapdeck.store.database import default_path
from tapdeck.store.filter import Filter
from tapdeck.store.store import Store

__all__ = ["Filter", "Store", "default_path"]
