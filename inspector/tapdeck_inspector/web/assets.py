"""The page's static files."""

from pathlib import Path

STATIC = Path(__file__).with_name("static")
STYLES = ("frame.css", "content.css", "plots.css", "views.css")
SCRIPTS = (
    "dom.js",
    "server.js",
    "updating.js",
    "reading.js",
    "app.js",
    "controls.js",
    "filters.js",
    "faults.js",
    "held.js",
    "start.js",
)
"""These share one scope, in this order. An export can inline a module, but not its imports."""


def script() -> str:
    """Return the page's script, which is all of `SCRIPTS` as one module."""
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in SCRIPTS)
