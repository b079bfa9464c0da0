"""A proxy's options, together with what has been loaded, compiled or made up from them."""

import dataclasses
import os
import random
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, field
from msgspec.structs import replace

from tapdeck.extras import require
from tapdeck.faults import Rule, load_rules, parse_rule
from tapdeck.options import CommandOptions, Options
from tapdeck.prices import Prices
from tapdeck.server.declared_tools import DeclaredTools, with_tools_of
from tapdeck.server.routing import Router
from tapdeck.sources.tape.index import RecordedTape
from tapdeck.sources.tape.notes import TOOLS, MatchSettings, current_surroundings, replay_notes
from tapdeck.sources.tape.source import Replay
from tapdeck.store.opening import load_index
from tapdeck.store.tapes import Label, fresh_name
from tapdeck.wire.redaction import Redactor, compile_patterns
from tapdeck.wire.sameness import Normalizer


def _fresh_seed() -> int:
    return random.SystemRandom().randrange(1_000_000)


def _needed_extras(options: Options) -> Iterable[str]:
    if options.intercepting:
        yield "mitm"
    if isinstance(options, CommandOptions) and options.otlp:
        yield "otel"


class Settings(Struct, frozen=True, kw_only=True):
    """An option that needs no preparing has no field here: read `settings.options.NAME`."""

    options: Options = field(default_factory=Options)
    db: Path
    """The store in which calls are recorded."""
    label: Label
    """The tape for calls that name none."""
    router: Router = field(default_factory=Router)
    redact: tuple[re.Pattern[str], ...] = ()
    matching: MatchSettings = field(default_factory=MatchSettings)
    """The options' own match settings, with those of the tapes being replayed."""
    normalizer: Normalizer = field(default_factory=Normalizer)
    prices: Prices = field(default_factory=Prices)
    faults: tuple[Rule, ...] = ()
    seed: int = field(default_factory=_fresh_seed)
    replay: Replay | None = None

    @classmethod
    def load(
        cls,
        options: Options,
        inherited: Iterable[str] = (),
        *,
        beside_agent: bool = True,
        first_rules: Sequence[Rule] = (),
        **about: str,
    ) -> Self:
        """Read the files and the tape that the options name.

        `inherited` are upstreams from the environment, over which the options' own win. `about` is
        noted on the tape. `beside_agent` says that the agent runs in this process's directories.
        `first_rules` go in front of the options' own.
        """
        require(*_needed_extras(options))  # first, as the command may be started again after this
        redact = compile_patterns(options.redact)
        rules = [*first_rules, *(rule for file in options.fault_files for rule in load_rules(file))]
        rules += map(parse_rule, options.faults)
        clean = Redactor((), redact).url
        notes: dict[str, Any] = {name: clean(text) for name, text in about.items()}
        if rules:
            notes["faults"] = [clean(str(rule)) for rule in rules]
        if options.intercepting:
            notes["intercept"] = [clean(host) for host in options.intercept_host]
        matching, here = (
            MatchSettings(options.match, options.ignore, options.mask),
            current_surroundings(),
        )
        replay, tapes = None, list[RecordedTape]()
        if options.replay:
            index = load_index(options.store, options.replay, matching, redact, here)
            live = options.on_miss == "live"
            replay = Replay(
                index,
                options.speed,
                live,
                options.fork_at,
                options.learn,
                beside_agent,
                options.live_tools,
                tools_may_run=live or options.fork_at is not None,
            )
            tapes += index.tapes
            options = with_tools_of(options, tapes, os.environ)
            matching, notes["replay"] = index.settings, index.name
        tools = DeclaredTools.of(options, tapes, os.environ)
        about_tools = {TOOLS: tools.notes} if tools.notes else {}
        notes |= Redactor((), redact).notes(replay_notes(matching, here) | about_tools)
        return cls(
            options=options,
            db=options.store,
            label=Label(options.tape or fresh_name(), notes),
            router=Router(
                options.upstream, inherited, tape_only=_is_tape_only(replay), tools=tools
            ),
            redact=redact,
            matching=matching,
            normalizer=Normalizer(matching.ignore, matching.mask, redact),
            prices=Prices.load(options.prices) if options.prices else Prices(),
            faults=tuple(rules),
            seed=_fresh_seed() if options.seed is None else options.seed,
            replay=replay,
        )

    def for_session(self, options: Options) -> "Settings":
        """Load a session's options. This proxy's rules and prices carry over as they were read."""
        loaded = Settings.load(
            dataclasses.replace(options, prices=None),
            self.router.inherited_upstreams,
            beside_agent=False,
            first_rules=self.faults,
        )
        return replace(loaded, prices=self.prices)

    @property
    def offline(self) -> bool:
        """Whether it is certain that no call can reach a provider."""
        return self.options.offline or self.router.mock or not self.may_leave_tape

    @property
    def may_leave_tape(self) -> bool:
        """Whether a call can get as far as an upstream or the mock."""
        return not _is_tape_only(self.replay)


def _is_tape_only(replay: Replay | None) -> bool:
    return replay is not None and not replay.live_on_miss and replay.fork_at is None
