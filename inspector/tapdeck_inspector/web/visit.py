"""TEMP-ALIAS tapdeck_inspector.web.visit -> tapdeck_inspector.web.context (delete this file)."""

from tapdeck_inspector.web.context import ViewContext

Visit = ViewContext  # TEMP-ALIAS Visit -> ViewContext
