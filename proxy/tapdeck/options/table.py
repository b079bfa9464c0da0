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
        "Send model calls to this base URL, such as https://llm.example.com/v1. `mock` is a "
        "built-in model that needs no key. The URL stands for OpenAI's, unless you name another "
        "provider, as in anthropic=URL.",
        default_help="the client's own base URL",
        repeats=True,
        overriding="mock",  # whoever asks for the mock wants nothing to leave the machine
    )
    _: KW_ONLY
    tape: One[str | None] = Option(
        "relay",
        values.TAPE_NAME,
        "Record on the tape with this name. If it exists, the new calls are added to it.",
        default_help="a new tape with a generated name",
        safe=True,
        explicit_in=("drill", "pytest"),
    )
    host: One[str] = Option(
        "relay",
        values.text("TEXT"),
        "Listen on this address. With 0.0.0.0, anyone who can reach the port can use the proxy.",
        default="127.0.0.1",
        explicit_in=("Proxy", "pytest"),
    )
    port: One[int] = Option(
        "relay",
        values.PORT,
        "Listen on this port. 0 picks a free one.",
        default=0,
        default_help="a free port",
        safe=True,
        explicit_in=("drill", "Proxy", "pytest"),  # several of these may run at once
    )
    allow_host: Many = Option(
        "relay",
        values.text("NAME"),
        "Accept requests that reach the proxy under this host name, such as host.docker.internal. "
        "Only localhost and IP addresses are accepted otherwise.",
        repeats=True,
    )
    token: One[str | None] = Option(
        "relay",
        values.SECRET,
        "Require this token for the control API and for the data on the web page.",
        default_help="$TAPDECK_TOKEN, or a random one if --host is not loopback",
        env="TAPDECK_TOKEN",
        explicit_in=("Proxy", "pytest"),
    )
    redact: Many = Option(
        "relay",
        values.REGEX_OR_COMPILED,
        "Replace text that matches this regular expression before it is stored, such as '\\d{16}'. "
        "API keys are always replaced.",
        repeats=True,
        safe=True,
    )
    max_body: Option[str | float, int] = Option(
        "relay",
        values.SIZE,
        "Refuse a request whose body is larger than this, such as 64MB.",
        default=values.Size(BODY_LIMIT),
        safe=True,
    )
    prices: File = Option(
        "relay",
        values.FILE,
        "Read your own model prices from this TOML file. `tapdeck prices` prints one to fill in.",
        default_help="$TAPDECK_PRICES",
        env="TAPDECK_PRICES",
        safe=True,
    )
    intercept: One[bool] = Option(
        "relay",
        values.SWITCH,
        "Catch model calls through HTTPS_PROXY, for a client whose base URL cannot be changed. "
        "Needs the extra `mitm`.",
        default=False,
    )
    intercept_port: One[int | None] = Option(
        "relay",
        values.PORT,
        "Listen on this port for the calls that come through HTTPS_PROXY. Turns on --intercept.",
        default_help="the port after --port, or a free port",
        explicit_in=("drill", "Proxy", "pytest"),
    )
    intercept_host: Many = Option(
        "relay",
        values.HOST,
        "Intercept this host as well as the known providers, such as llm.example.com. Turns on "
        "--intercept.",
        repeats=True,
    )
    offline: One[bool] = Option(
        "relay",
        values.SWITCH,
        "Refuse every connection that neither a tape nor the mock model answers, and fail if there "
        "was one.",
        default=False,
        safe=True,
    )

    tools: Many = Option(
        "tools",
        values.TOOL,
        "Record a tool that the agent calls over HTTP. Give the variable that holds its URL "
        "(SHOP_URL), a name and a URL (shop=https://shop.example.com/api), or a host to intercept "
        "(shop.example.com).",
        key="tool",
        repeats=True,
    )
    mcp: Many = Option(
        "tools",
        values.MCP,
        "Record each stdio MCP server whose command line matches this pattern, such as 'npx "
        "*filesystem*'.",
        repeats=True,
    )
    live_tools: Many = Option(
        "tools",
        values.text("GLOB"),
        "In a replay, really run the tools or MCP servers whose names match this pattern, such as "
        "'read_*'. Other recorded tools are answered from the tape.",
        repeats=True,
    )

    # In a drill these two replace the default faults, which a file must not do unnoticed.
    faults: Many = Option(
        "faults",
        values.RULE,
        "Inject a fault, such as drop:at=text or error:status=429,times=1. `tapdeck fault kinds` "
        "lists the kinds.",
        key="fault",
        repeats=True,
        safe=True,
        explicit_in=("drill",),
    )
    fault_files: Option[PathText | Iterable[PathText], tuple[str, ...]] = Option(
        "faults",
        values.RULE_FILE,
        "Inject the faults in this TOML file, or in a preset such as flaky-network.",
        key="faults",
        repeats=True,
        safe=True,
        explicit_in=("drill",),
    )
    seed: One[int | None] = Option(
        "faults",
        values.INTEGER,
        "Seed the random choices of faults. Give the seed that an earlier run printed to get the "
        "same faults again.",
        default_help="a random seed",
        safe=True,
    )

    # Not safe: a tape dictates the model's answers, and so which commands an agent runs.
    replay: Option[PathText | Iterable[PathText] | None, tuple[str | Path, ...]] = Option(
        "matching",
        values.TAPE,
        "Answer calls from this tape, without asking the model. Give a tape's name, `last` or a "
        "tape file.",
        repeats=True,
        explicit_in=("pytest",),
    )
    match: One[Literal["exact", "auto", "turns", "order"] | None] = Option(
        "matching",
        values.choice("exact", "auto", "turns", "order"),
        "How a replay matches a request to a recorded one. `exact` compares everything. `auto` "
        "lets dates, directories and generated ids differ. `turns` lets tool results differ too. "
        "`order` compares nothing, and serves the answers in order.",
        default_help="the mode that the tape was recorded with, or auto",
        safe=True,
    )
    ignore: Many = Option(
        "matching",
        values.FIELD,
        "In a replay, do not compare this field of the request, such as user or "
        "'messages[-1].name'.",
        repeats=True,
        safe=True,
    )
    mask: Many = Option(
        "matching",
        values.REGEX,
        "In a replay, do not compare text that matches this regular expression, such as 'ticket "
        "\\d+'. The words `uuid` and `timestamp` stand for built-in patterns.",
        repeats=True,
        safe=True,
    )

    speed: One[float] = Option(
        "playback",
        values.SPEED,
        "Replay at X times the recorded speed. 1 keeps the recorded timing.",
        default=0,
        default_help="no delays",
        safe=True,
    )
    on_miss: One[Literal["error", "live"]] = Option(
        "playback",
        values.choice("error", "live"),
        "What a replay does with a request that is not on the tape. `error` answers 404 and fails "
        "the run. `live` sends the request to the real model.",
        default="error",
    )
    fork_at: One[int | None] = Option(
        "playback",
        values.whole(0),
        "Replay the tape's first N calls, and send later calls to the real model.",
    )
    learn: One[bool] = Option(
        "playback",
        values.SWITCH,
        "Keep replaying when a request differs from its recording, and list the differences. For "
        "those that are only numbers or ids, save a mask on the tape.",
        default=False,
    )

    max_repeats: One[int | None] = Option(
        "guards",
        values.whole(1),
        "Stop a conversation in which the same tool call has had the same result more than N "
        "times.",
        default_help="no limit",
        safe=True,
    )
    max_calls: One[int | None] = Option(
        "guards",
        values.whole(1),
        "Stop a conversation once it has made N model calls, retries included.",
        default_help="no limit",
        safe=True,
    )
    max_cost: One[float | None] = Option(
        "guards",
        values.DOLLARS,
        "Stop a conversation once it has cost this many US dollars, such as 0.50.",
        default_help="no limit",
        safe=True,
    )

    strict: One[bool] = Option(
        "run",
        values.SWITCH,
        "Fail if a replay leaves a recorded call unused, or if a fault is never injected.",
        default=False,
        safe=True,
    )

    db: File = Option(
        "files",
        values.FILE,
        "Use this store, which is the SQLite file that holds the tapes.",
        env="TAPDECK_DB",
        default_help="$TAPDECK_DB, or tapdeck.db in your data folder",
    )
    config: File = Option(
        "files",
        values.FILE,
        "Read options from this TOML file. A file that you name may set every option, unlike one "
        "that tapdeck finds by itself.",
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

    otlp: One[str | None] = Option(
        "otlp",
        values.URL,
        "Send OpenTelemetry traces to this OTLP/HTTP collector, such as http://localhost:4318. "
        "Needs the extra `otel`.",
    )
    otlp_content: One[bool] = _switch(
        "otlp", "Include the text of prompts and answers in OpenTelemetry traces."
    )

    debug: One[bool] = _switch(
        "debug", "Log tapdeck's debug lines and full error messages, which may contain secrets."
    )

    quiet: One[bool] = _switch("serve", "Do not print a line for each call.", short="-q", safe=True)
    tapes: File = Option(
        "serve",
        values.FOLDER,
        "Let test sessions read and write tape files in this folder. Without it, they can use only "
        "the tapes in the store.",
    )
    session_timeout: Option[str | float, float] = Option(
        "serve",
        values.SECONDS,
        "End a test session that has been idle for this long, such as 90s or 5m.",
        default=600,
        safe=True,
    )

    verbose: One[bool] = _switch("run", "Print a line for each call.", short="-v", safe=True)
    timeline: One[bool] = _switch("run", "Print the agent's steps as they happen.", safe=True)
    diagnose: One[bool] = _switch(
        "run",
        "When the command ends, say whether the run failed and why, as `tapdeck diagnose` does.",
        safe=True,
    )
    check: One[bool] = _switch(
        "run",
        "Diagnose the run, and exit with 1 if it failed, even if the command exited with 0.",
        safe=True,
    )

    safe_tools: Many = Option(
        "effects",
        values.text("GLOB"),
        "Treat the tools or MCP servers whose names match this pattern as harmless to run twice, "
        "such as 'search_*'.",
        key="safe-tool",
        repeats=True,
        safe=True,
    )
    unsafe_tools: Many = Option(
        "effects",
        values.text("GLOB"),
        "Treat the tools or MCP servers whose names match this pattern as harmful to run twice, "
        "such as 'refund*'.",
        key="unsafe-tool",
        repeats=True,
        safe=True,
    )

    mute: Many = Option(
        "findings",
        values.text("CODE"),
        "Leave findings with this code, such as no_jitter, out of the diagnosis.",
        repeats=True,
        safe=True,
    )

    judge: One[str | None] = Option(
        "judge",
        values.text("MODEL"),
        "Send the redacted run to this model, such as gpt-5, and ask it whether the run failed. "
        "That model is called the judge.",
    )
    judge_url: One[str | None] = Option(
        "judge",
        values.URL,
        "Reach the --judge model at this base URL, such as http://localhost:11434.",
        default_help="$OPENAI_BASE_URL or $ANTHROPIC_BASE_URL, or else the provider's own",
    )
    judge_command: One[str | None] = Option(
        "judge",
        values.SHELL_COMMAND,
        "Use this shell command as the judge, in place of a model's API. It gets the prompt on its "
        "standard input.",
    )
    judge_window: One[int | None] = Option(
        "judge",
        values.whole(2000),
        "The size of the judge's context window, in tokens.",
        default_help="the model's own window, or 100000",
        safe=True,
    )
    judge_timeout: Option[str | float, float] = Option(
        "judge",
        values.SECONDS,
        "Wait this long for each answer from the judge, such as 90s or 5m.",
        default=300,
        safe=True,
    )
    expect: One[str | None] = Option(
        "judge",
        values.text("TEXT"),
        "Tell the judge what should have happened, such as 'Only order A-17 is cancelled.'",
    )

    calls: One[str | None] = Option(
        "drill",
        values.CALL_LIST,
        "Inject faults into these calls, counted from 1 on the drill's tape: 2, 1-3, 4-,last or "
        "all.",
        default_help="up to five model calls and five tools",
        safe=True,
    )
    isolate: One[bool] = _switch(
        "drill",
        "Give each run a fresh copy of the working directory. Use it if the agent changes files. "
        "It also lets cells run in parallel.",
        safe=True,
    )
    reset: One[str | None] = Option(
        "drill",
        values.SHELL_COMMAND,
        "Run this shell command before each run of the agent, for example to empty a test "
        "database.",
    )
    verify: One[str | None] = Option(
        "drill",
        values.SHELL_COMMAND,
        "Check the agent's work with this shell command, such as 'pytest -q', after each run that "
        "exits with 0. If the check fails, the cell's verdict is `silent`.",
    )
    jobs: One[int | None] = Option(
        "drill",
        values.whole(1, 64),
        "Run N cells at the same time.",
        default_help="1, or with --isolate one for each core",
        short="-j",
        safe=True,
    )
    shard: Option[str | None, values.Shard | None] = Option(
        "drill",
        values.SHARD,
        "Split the cells into N parts and run only part I, such as 1/4, to spread a drill over "
        "several machines.",
        safe=True,
    )
    baseline: Option[PathText | Iterable[PathText], tuple[Path, ...]] = Option(
        "drill",
        values.FILE,
        "Compare with this report from an earlier `drill --json`, and do not fail on the problems "
        "that it already has.",
        repeats=True,
        safe=True,
    )
    patience: Option[str | float, float] = Option(
        "drill",
        values.SECONDS,
        "Give the verdict `hung` once the agent has done nothing for this long. Set it above your "
        "agent's own timeout, such as 35s.",
        default=10,
        safe=True,
    )
    fail_on: Many = Option(
        "drill",
        values.text("VERDICTS"),
        "Exit with 1 if a cell has one of these verdicts, separated by commas. With `none`, no "
        "verdict fails the drill.",
        default=("repeated,silent,hung",),
        repeats=True,
        overriding="none",
        safe=True,
    )
    input: One[str | None] = Option(
        "drill",
        values.FILE_OR_STDIN,
        "Give this file to every run as its standard input. With `-`, use what is piped into "
        "tapdeck.",
        default_help="empty input",
    )
    junit: File = Option(
        "drill",
        values.FILE,
        "Write the results to this file as JUnit XML, with a test case for each cell.",
    )
    pytest: File = Option(
        "drill",
        values.FILE,
        "Write a pytest case for each cell to this .py file, and save the tape beside it.",
    )


OPTIONS: dict[str, Option[Any, Any]] = {
    name: member
    for table in (Options, CommandOptions)
    for name, member in vars(table).items()
    if isinstance(member, Option)
}
"""Every option, by its name in Python."""
RULE_OPTIONS = [option for option in OPTIONS.values() if option.group in ("effects", "findings")]
"""Those that bear on a diagnosis, wherever it is shown."""
