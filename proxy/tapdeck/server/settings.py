"""Everything that decides how one proxy behaves. The CLI and `tapdeck.Proxy` both build this."""

import random
import re
from pathlib import Path

from msgspec import Struct, field

from tapdeck.faults import Rule
from tapdeck.prices import Prices
from tapdeck.server.routing import Router
from tapdeck.sources.tape.source import Replay
from tapdeck.store.tapes import Label
from tapdeck.wire.codecs.encoding import BODY_LIMIT


def fresh_seed() -> int:
    return random.SystemRandom().randrange(1_000_000)


class Settings(Struct, frozen=True, kw_only=True):
    db: Path
    label: Label
    """The tape for calls that name none."""
    router: Router = field(default_factory=Router)
    host: str = "127.0.0.1"
    port: int = 0
    allow_hosts: tuple[str, ...] = ()
    token: str | None = None
    """What the control API asks for. One is made up if the address is not loopback."""
    body_limit: int = BODY_LIMIT
    redact: tuple[re.Pattern[str], ...] = ()
    prices: Prices = field(default_factory=Prices)
    faults: tuple[Rule, ...] = ()
    seed: int = field(default_factory=fresh_seed)
    replay: Replay | None = None
    max_repeats: int | None = None
    max_calls: int | None = None
    max_cost: float | None = None
    intercept: bool = False
    intercept_port: int = 0
    intercept_hosts: tuple[str, ...] = ()

    @property
    def offline(self) -> bool:
        """No call can reach a provider."""
        replay = self.replay
        return self.router.mock or bool(
            replay and not replay.live_on_miss and replay.fork_at is None
        )
