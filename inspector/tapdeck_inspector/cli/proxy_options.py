"""The options that `serve`, `run` and `drill` share, and the settings that they make."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tapdeck.errors import SettingError
from tapdeck.wire.codecs.encoding import BODY_LIMIT
from tapdeck_inspector.cli.common import Command, db_option, options

if TYPE_CHECKING:
    from tapdeck.server.settings import Settings
    from tapdeck.sources.tape.source import Replay
    from tapdeck.wire.sameness import Normalizer

_UNITS = {"": 2**20, "b": 1, "k": 2**10, "m": 2**20, "g": 2**30}


def _size(ctx: click.Context, parameter: click.Parameter, text: str) -> int:
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?(b|[kmg]|)(?:i?b)?", text.strip().lower())
    if not size or not 0 < (count := int(float(size[1]) * _UNITS[size[2]])) <= 900 * 2**20:
        raise click.BadParameter(f"{text!r} is not a size up to 900MB, such as 64MB or 500kB")
    return count


def _many(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def relay_flags(port: int) -> Callable[[Command], Command]:
    ports = click.IntRange(0, 65535)
    default_port = f"[default: {port or 'a free one'}]"
    return options(
        _many(
            "--upstream",
            "upstreams",
            metavar="[NAME=]URL",
            help="What the client's base URL was, or `mock`.",
        ),
        click.option("--tape", metavar="NAME", help="Record on this tape.  [default: a new one]"),
        click.option(
            "--host", default="127.0.0.1", show_default=True, help="Listen on this address."
        ),
        click.option(
            "--port", type=ports, default=port, metavar="N", help=f"0 picks one.  {default_port}"
        ),
        _many("--allow-host", "allow_hosts", metavar="NAME", help="Answer to this host name too."),
        click.option("--token", envvar="TAPDECK_TOKEN", help="What the control API asks for."),
        _many("--redact", metavar="REGEX", help="Keep text that matches off the disk."),
        click.option(
            "--max-body",
            default="256MB",
            metavar="SIZE",
            callback=_size,
            show_default=True,
            help="Refuse larger bodies.",
        ),
        click.option(
            "--prices",
            type=click.Path(path_type=Path),
            envvar="TAPDECK_PRICES",
            metavar="FILE",
            help="Your own prices, in TOML.",
        ),
        click.option("--intercept", is_flag=True, help="Act as HTTPS_PROXY too."),
        click.option("--intercept-port", type=ports, metavar="N", help="The port for that."),
        _many(
            "--intercept-host", "intercept_hosts", metavar="HOST", help="Intercept this host too."
        ),
    )


fault_flags = options(
    _many("--fault", "faults", metavar="RULE", help="Inject this, such as drop:at=text."),
    _many(
        "--faults",
        "fault_files",
        metavar="FILE",
        help="Inject the rules of a TOML file or a preset.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0),
        metavar="N",
        help="Repeat an earlier run's random faults.",
    ),
)
matching_flags = options(
    click.option("--replay", metavar="TAPE", help="Answer from this tape or tape file."),
    _many("--ignore", metavar="PATH", help="Replay without comparing this field."),
    _many(
        "--mask",
        "masks",
        metavar="REGEX",
        help="Replay without comparing such text; `uuid` and `timestamp` are ready.",
    ),
)
replay_flags = options(
    click.option(
        "--speed",
        type=click.FloatRange(0),
        metavar="X",
        help="Replay at X times the recorded pace.  [default: at once]",
    ),
    click.option(
        "--on-miss",
        type=click.Choice(["error", "live"]),
        help="For a request that is not on the tape.  [default: error]",
    ),
    click.option(
        "--fork-at",
        type=click.IntRange(0),
        metavar="N",
        help="Replay the first N calls, then go live.",
    ),
)
guard_flags = options(
    click.option(
        "--max-repeats",
        type=click.IntRange(1),
        metavar="N",
        help="End a conversation that repeats a tool call and its result N times.",
    ),
    click.option(
        "--max-calls", type=click.IntRange(1), metavar="N", help="End a conversation after N calls."
    ),
    click.option(
        "--max-cost",
        type=click.FloatRange(0),
        metavar="USD",
        help="End a conversation that has cost this much.",
    ),
)
otlp_flags = options(
    click.option("--otlp", metavar="URL", help="Send traces to this OTLP/HTTP collector."),
    click.option("--otlp-content", is_flag=True, help="Put the messages' text in those traces."),
)


@dataclass(frozen=True)
class ProxyOptions:
    db: Path
    upstreams: tuple[str, ...] = ()
    tape: str | None = None
    host: str = "127.0.0.1"
    port: int = 0
    allow_hosts: tuple[str, ...] = ()
    token: str | None = None
    redact: tuple[str, ...] = ()
    max_body: int = BODY_LIMIT
    prices: Path | None = None
    intercept: bool = False
    intercept_port: int | None = None
    intercept_hosts: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    fault_files: tuple[str, ...] = ()
    seed: int | None = None
    replay: str | None = None
    ignore: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    speed: float | None = None
    on_miss: str | None = None
    fork_at: int | None = None
    max_repeats: int | None = None
    max_calls: int | None = None
    max_cost: float | None = None
    otlp: str | None = None
    otlp_content: bool = False

    def settings(self, inherited: Iterable[str] = (), **about: str) -> "Settings":
        """`inherited` upstreams count for less than the options' own. `about` goes on the tape."""
        from tapdeck.faults import load_rules, parse_rule
        from tapdeck.prices import Prices
        from tapdeck.server.routing import Router
        from tapdeck.server.settings import Settings, fresh_seed
        from tapdeck.store.tapes import Label, check_name, fresh_name
        from tapdeck.wire.redaction import Redactor, compile_patterns

        redact = compile_patterns(self.redact)
        rules = [rule for file in self.fault_files for rule in load_rules(file)]
        rules += map(parse_rule, self.faults)
        replay = self._replay()
        clean = Redactor((), redact).url
        notes: dict[str, Any] = {name: clean(text) for name, text in about.items()}
        if rules:
            notes["faults"] = [clean(str(rule)) for rule in rules]
        if replay:
            notes["replay"] = replay.index.name
        return Settings(
            db=self.db,
            label=Label(check_name(fresh_name() if self.tape is None else self.tape), notes),
            router=Router(self.upstreams, inherited),
            host=self.host,
            port=self.port,
            allow_hosts=self.allow_hosts,
            token=self.token,
            body_limit=self.max_body,
            redact=redact,
            prices=Prices.load(self.prices) if self.prices else Prices(),
            faults=tuple(rules),
            seed=fresh_seed() if self.seed is None else self.seed,
            replay=replay,
            max_repeats=self.max_repeats,
            max_calls=self.max_calls,
            max_cost=self.max_cost,
            intercept=self.intercepting,
            intercept_port=self._intercept_port(),
            intercept_hosts=self.intercept_hosts,
        )

    @property
    def intercepting(self) -> bool:
        return self.intercept or bool(self.intercept_hosts) or self.intercept_port is not None

    def normalizer(self) -> "Normalizer":
        from tapdeck.wire.redaction import compile_patterns
        from tapdeck.wire.sameness import Normalizer

        return Normalizer(self.ignore, self.masks, compile_patterns(self.redact))

    def _intercept_port(self) -> int:
        beside = self.port + 1 if 0 < self.port < 65535 else 0
        return beside if self.intercept_port is None else self.intercept_port

    def _replay(self) -> "Replay | None":
        from tapdeck.sources.tape.source import Replay
        from tapdeck.store.opening import load_index

        if self.replay is not None:
            library = load_index(self.db, self.replay, self.normalizer())
            return Replay(library, self.speed or 0, self.on_miss == "live", self.fork_at)
        if (self.speed, self.on_miss, self.fork_at) != (None, None, None):
            raise SettingError("--speed, --on-miss and --fork-at need a tape: add --replay TAPE")
        return None


def proxy_options(*groups: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Adds these groups of options, and `--db`. The command gets them as one argument, `proxy`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**values: Any) -> Any:
            names = [field.name for field in fields(ProxyOptions) if field.name in values]
            return command(
                proxy=ProxyOptions(**{name: values.pop(name) for name in names}), **values
            )

        return options(*groups, db_option)(with_options)

    return decorate


EVERY_GROUP = (fault_flags, matching_flags, replay_flags, guard_flags, otlp_flags)
