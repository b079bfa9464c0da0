"""TEMP-ALIAS rehearsal.Agent(c, i, settings, normalizer, s) -> baseline.DrilledAgent(c, i, settings, s)"""  # noqa: E501

from typing import Any

from tapdeck_inspector.drill.baseline import DrilledAgent


def Agent(*given: Any) -> DrilledAgent:  # TEMP-ALIAS Agent -> DrilledAgent
    return DrilledAgent(given[0], given[1], given[2], given[4])
