"""Every option, declared once. To add one, add a field here and read it where it is needed.

A field's name is its argument in Python. With hyphens, it is also its flag and its config key.
"""

# ruff: noqa: RUF009  (the defaults are descriptors)

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

from tapdeck.options import values
from tapdeck.options.declaration import Option
from tapdeck.options.tools import HttpTool
from tapdeck.store import default_path
from tapdeck.wire.codecs.encoding import BODY_LIMIT

T = TypeVar("T")
One = Option[T, T]
Many = Option[str | Iterable[str], tuple[str, ...]]
PathText = str | PathLike[str]
File = Option[PathText | None, Path | None]


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """The options of a proxy, however it is started. These are the arguments of `Proxy`."""

    upstream: Many = Option(
        "relay",
        values.UPSTREAM,
        "What the client's base URL was, or `mock`.",
        repeats=True,
        overriding="mock",  # whoever asks for the mock wants nothing to leave the machine
    )
    _: KW_ONLY
    tape: One[str | None] = Option(
        "relay",
        values.TAPE_NAME,
        "Record on this tape.",
        default_help="a new one",
        safe=True,
        explicit_in=("drill", "pytest"),
    )
    host: One[str] = Option(
        "relay",
        values.text("TEXT"),
        "Listen on this address.",
        default="127.0.0.1",
        explicit_in=("Proxy", "pytest"),
    )
    port: One[int] = Option(
        "relay",
        values.PORT,
        "0 picks one.",
        default=0,
        default_help="a free one",
        safe=True,
        explicit_in=("drill", "Proxy", "pytest"),  # several of these may run at once
    )
    allow_host: Many = Option(
        "relay", values.text("NAME"), "Answer to this host name too.", repeats=True
    )
    token: One[str | None] = Option(
        "relay",
        values.SECRET,
        "What the control API asks for.",
        env="TAPDECK_TOKEN",
        explicit_in=("Proxy", "pytest"),
    )
    redact: Many = Option(
        "relay",
        values.REGEX_OR_COMPILED,
        "Keep text that matches off the disk.",
        repeats=True,
        safe=True,
    )
    max_body: Option[str | float, int] = Option(
        "relay", values.SIZE, "Refuse larger bodies.", default=values.Size(BODY_LIMIT), safe=True
    )
    prices: File = Option(
        "relay", values.FILE, "Your own prices, in TOML.", env="TAPDECK_PRICES", safe=True
    )
    intercept: One[bool] = Option("relay", values.SWITCH, "Act as HTTPS_PROXY too.", default=False)
    intercept_port: One[int | None] = Option(
        "relay", values.PORT, "The port for that.", explicit_in=("drill", "Proxy", "pytest")
    )
    intercept_host: Many = Option("relay", values.HOST, "Intercept this host too.", repeats=True)
    offline: One[bool] = Option(
        "relay",
        values.SWITCH,
        "Refuse what neither a tape nor the mock answers, and fail.",
        default=False,
        safe=True,
    )

    tools: Many = Option(
        "tools",
        values.TOOL,
        "Record an HTTP tool: the VARIABLE with its URL, NAME=URL, or a HOST to intercept.",
        key="tool",
        repeats=True,
    )
    mcp: Many = Option(
        "tools",
        values.MCP,
        "Record each MCP server whose command line fits, such as 'npx *server-filesystem*'.",
        repeats=True,
    )
    live_tools: Many = Option(
        "tools",
        values.text("GLOB"),
        "In a replay, really run the tools or servers with such a name.",
        repeats=True,
    )

    # In a drill these two replace the default faults, which a file must not do unnoticed.
    faults: Many = Option(
        "faults",
        values.RULE,
        "Inject this, such as drop:at=text.",
        key="fault",
        repeats=True,
        safe=True,
        explicit_in=("drill",),
    )
    fault_files: Option[PathText | Iterable[PathText], tuple[str, ...]] = Option(
        "faults",
        values.RULE_FILE,
        "Inject the rules of a TOML file or a preset.",
        key="faults",
        repeats=True,
        safe=True,
        explicit_in=("drill",),
    )
    seed: One[int | None] = Option(
        "faults", values.INTEGER, "Repeat an earlier run's random faults.", safe=True
    )

    # Not safe: a tape dictates the model's answers, and so which commands an agent runs.
    replay: Option[PathText | Iterable[PathText] | None, tuple[str | Path, ...]] = Option(
        "matching",
        values.TAPE,
        "Answer from this tape or tape file.",
        repeats=True,
        explicit_in=("pytest",),
    )
    match: One[Literal["exact", "auto", "turns", "order"] | None] = Option(
        "matching",
        values.choice("exact", "auto", "turns", "order"),
        "How closely a request must match its recording.",
        default_help="the tape's own, or auto",
        safe=True,
    )
    ignore: Many = Option(
        "matching", values.FIELD, "Replay without comparing this field.", repeats=True, safe=True
    )
    mask: Many = Option(
        "matching",
        values.REGEX,
        "Replay without comparing such text; `uuid` and `timestamp` are ready.",
        repeats=True,
        safe=True,
    )

    speed: One[float] = Option(
        "playback",
        values.SPEED,
        "Replay at X times the recorded pace.",
        default=0,
        default_help="at once",
        safe=True,
    )
    on_miss: One[Literal["error", "live"]] = Option(
        "playback",
        values.choice("error", "live"),
        "For a request that is not on the tape.",
        default="error",
    )
    fork_at: One[int | None] = Option(
        "playback", values.whole(0), "Replay the first N calls, then go live."
    )
    learn: One[bool] = Option(
        "playback",
        values.SWITCH,
        "Go on past differences, list them, and save masks for numbers and ids on the tape.",
        default=False,
    )

    max_repeats: One[int | None] = Option(
        "guards",
        values.whole(1),
        "End a conversation that repeats a tool call and its result N times.",
        safe=True,
    )
    max_calls: One[int | None] = Option(
        "guards", values.whole(1), "End a conversation after N calls.", safe=True
    )
    max_cost: One[float | None] = Option(
        "guards", values.DOLLARS, "End a conversation that has cost this much.", safe=True
    )

    strict: One[bool] = Option(
        "run",
        values.SWITCH,
        "Fail if a recording is left unused or a fault never fires.",
        default=False,
        safe=True,
    )

    db: File = Option(
        "files",
        values.FILE,
        "The store.",
        env="TAPDECK_DB",
        default_help="$TAPDECK_DB, or tapdeck.db in your data folder",
    )
    config: File = Option(
        "files",
        values.FILE,
        "Read options from this file, and trust it.",
        env="TAPDECK_CONFIG",
        default_help="$TAPDECK_CONFIG, or the nearest tapdeck.toml",
    )

    @property
    def store(self) -> Path:
        return self.db or default_path()

    @property
    def intercepting(self) -> bool:
        hosts = self.intercept_host or any(HttpTool.parse(one).is_host for one in self.tools)
        return self.intercept or bool(hosts) or self.intercept_port is not None


def _switch(group: str, help: str, **more: Any) -> One[bool]:
    return Option(group, values.SWITCH, help, default=False, **more)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CommandOptions(Options):
    """Adds the options that only the command line can honour."""

    otlp: One[str | None] = Option("otlp", values.URL, "Send traces to this OTLP/HTTP collector.")
    otlp_content: One[bool] = _switch("otlp", "Put the messages' text in those traces.")

    debug: One[bool] = _switch("debug", "Log more, even error messages that may hold a secret.")

    quiet: One[bool] = _switch("serve", "Print no line for each call.", short="-q", safe=True)
    tapes: File = Option(
        "serve", values.FOLDER, "Let tests' sessions read and write tape files in this folder."
    )
    session_timeout: Option[str | float, float] = Option(
        "serve",
        values.SECONDS,
        "End a session that has had no call in flight for this long.",
        default=600,
        safe=True,
    )

    verbose: One[bool] = _switch("run", "Print a line for each call.", short="-v", safe=True)
    timeline: One[bool] = _switch("run", "Print the agent's steps as they happen.", safe=True)
    diagnose: One[bool] = _switch("run", "Print a diagnosis at the end.", safe=True)
    check: One[bool] = _switch("run", "Also exit with 1 if the diagnosis is `failed`.", safe=True)

    safe_tools: Many = Option(
        "effects",
        values.text("GLOB"),
        "A tool or server with such a name does no harm when it runs twice.",
        key="safe-tool",
        repeats=True,
        safe=True,
    )
    unsafe_tools: Many = Option(
        "effects",
        values.text("GLOB"),
        "A tool or server with such a name changes things, and must not run twice.",
        key="unsafe-tool",
        repeats=True,
        safe=True,
    )

    mute: Many = Option(
        "findings",
        values.text("CODE"),
        "Leave this finding, such as no_jitter, out of the diagnosis.",
        repeats=True,
        safe=True,
    )

    judge: One[str | None] = Option(
        "judge", values.text("MODEL"), "Also send the run to this model, and ask if it failed."
    )
    judge_url: One[str | None] = Option(
        "judge",
        values.URL,
        "The base URL of the judge's API.",
        default_help="$OPENAI_BASE_URL or $ANTHROPIC_BASE_URL, or else the provider's own",
    )
    judge_command: One[str | None] = Option(
        "judge",
        values.SHELL_COMMAND,
        "Use this shell command as the judge. It gets the prompt on its standard input.",
    )
    judge_window: One[int | None] = Option(
        "judge",
        values.whole(2000),
        "How many tokens the judge can take at once.",
        default_help="the model's own, or 100000",
        safe=True,
    )
    judge_timeout: Option[str | float, float] = Option(
        "judge", values.SECONDS, "How long to wait for each answer.", default=300, safe=True
    )
    expect: One[str | None] = Option(
        "judge", values.text("TEXT"), "Tell the judge what should have happened."
    )

    calls: One[str | None] = Option(
        "drill", values.CALL_LIST, "Such as 1-3,last or all.", default_help="up to five", safe=True
    )
    isolate: One[bool] = _switch(
        "drill", "Give each run a fresh copy of the working directory.", safe=True
    )
    reset: One[str | None] = Option(
        "drill", values.SHELL_COMMAND, "Run this shell command before each run."
    )
    verify: One[str | None] = Option(
        "drill", values.SHELL_COMMAND, "Run this after each run; if it fails, the cell is silent."
    )
    jobs: One[int | None] = Option(
        "drill",
        values.whole(1, 64),
        "Run N cells at once.",
        default_help="1, or with --isolate as many as fit",
        short="-j",
        safe=True,
    )
    shard: Option[str | None, values.Shard | None] = Option(
        "drill", values.SHARD, "Run only this part of the cells, such as 1/4.", safe=True
    )
    baseline: Option[PathText | Iterable[PathText], tuple[Path, ...]] = Option(
        "drill",
        values.FILE,
        "Fail only on cells that are worse than in this --json report.",
        repeats=True,
        safe=True,
    )
    patience: Option[str | float, float] = Option(
        "drill",
        values.SECONDS,
        "Call an agent hung once it has not reacted for this long.",
        default=10,
        safe=True,
    )
    fail_on: Many = Option(
        "drill",
        values.text("VERDICTS"),
        "Exit with 1 on these, or on `none`.",
        default=("repeated,silent,hung",),
        repeats=True,
        overriding="none",
        safe=True,
    )
    input: One[str | None] = Option(
        "drill", values.FILE_OR_STDIN, "Standard input for every run; `-` is tapdeck's own."
    )
    junit: File = Option("drill", values.FILE, "Write the cells as JUnit XML.")
    pytest: File = Option("drill", values.FILE, "Write the cells as pytest cases, in a .py file.")


OPTIONS: dict[str, Option[Any, Any]] = {
    name: member
    for table in (Options, CommandOptions)
    for name, member in vars(table).items()
    if isinstance(member, Option)
}
"""Every option, by its name in Python."""
RULE_OPTIONS = [option for option in OPTIONS.values() if option.group in ("effects", "findings")]
"""Those that bear on a diagnosis, wherever it is shown."""
