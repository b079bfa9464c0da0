"""tapdeck's companion: the command line, the web page, and the diagnosis of failed runs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapdeck_inspector.diagnosing import diagnose
    from tapdeck_inspector.diagnosis import Diagnosis, Finding
    from tapdeck_inspector.views.diagnosis_watch import watch

__all__ = ["Diagnosis", "Finding", "diagnose", "watch"]

_HOMES = {
    "Diagnosis": "diagnosis",
    "Finding": "diagnosis",
    "diagnose": "diagnosing",
    "watch": "views.diagnosis_watch",
}

if not TYPE_CHECKING:  # a type checker should still catch a misspelt name

    def __getattr__(name: str) -> object:
        # Every command imports this package, so it must load nothing until it is asked.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
