"""tapdeck's options, and the ways in which a user sets them.

Each option is declared once, in `table.py`. Its flag, its argument of `Proxy` and of the pytest
marker, its key in the config file and its row in `tapdeck config` all come from that declaration.

Every way in turns what it was given into `Assignment`s, each a checked value with its origin.
`resolve` puts those of the config file and the environment beneath them, and merges them all:

    tapdeck.toml, line 1    mask = "uuid"
    tapdeck.toml, line 2    seed = 1
    the command line        --mask timestamp --seed 2
    the result              Options(mask=("uuid", "timestamp"), seed=2)

Every command imports this package, so it imports the faults and the server only when it must.
"""

from tapdeck.options.declaration import Assignment, Option
from tapdeck.options.resolving import (
    PROXY_OPTIONS,
    Resolved,
    default_store,
    from_arguments,
    resolve,
)
from tapdeck.options.table import OPTIONS, RULE_OPTIONS, CommandOptions, Options

__all__ = [
    "OPTIONS",
    "PROXY_OPTIONS",
    "RULE_OPTIONS",
    "Assignment",
    "CommandOptions",
    "Option",
    "Options",
    "Resolved",
    "default_store",
    "from_arguments",
    "resolve",
]
