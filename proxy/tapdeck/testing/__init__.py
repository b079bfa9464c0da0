"""The pytest plugin, which provides the `tapdeck` marker and the `tapdeck` fixture."""
