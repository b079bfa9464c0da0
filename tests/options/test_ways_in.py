"""Every option means the same as a flag, an argument, a marker's keyword and a config key."""

import inspect
import json
import os
import re
from types import SimpleNamespace

import pytest

from tapdeck import Proxy, TapdeckError
from tapdeck.options import OPTIONS, PROXY_OPTIONS, values
from tapdeck.server.settings import Settings
from tapdeck.testing.fixture import FixtureProxy
from tests.support.client import chat, send

CANDIDATES = (True, "live", 7, "drop", "slow-model", "http://127.0.0.1:1")
OWN_EXAMPLES = {"fail_on": "failed", "calls": "7", "match": "turns", "shard": "1/2"}
OWN_EXAMPLES["judge_window"] = 8000
KEYS = [option for option in OPTIONS.values() if option.name != "config"]


class Loaded(Exception):
    """Carries the options out, before anything is started with them."""


@pytest.fixture
def options_of(monkeypatch):
    def load(options, *_, **__):
        raise Loaded(options)

    def options_of(start, *args, **keywords):
        with pytest.raises(Loaded) as raised:
            start(*args, **keywords)
        return raised.value.args[0]

    monkeypatch.setattr(Settings, "load", load)
    monkeypatch.delenv("TAPDECK_DB")
    return options_of


def example(option, project):
    """Return a valid value that is not the default, so that a new option needs no entry here."""
    if option.type in (values.FILE, values.FILE_OR_STDIN, values.FOLDER):
        return str(project / "file")
    for value in [OWN_EXAMPLES[option.name]] if option.name in OWN_EXAMPLES else CANDIDATES:
        try:
            option.assign(value, "")
        except TapdeckError:
            continue
        return value
    raise AssertionError(f"add an example of {option.name}")


def marked(project, **keywords):
    mark = pytest.mark.tapdeck("a.tape", **keywords).mark
    test = SimpleNamespace(
        iter_markers=lambda name: [mark],
        get_closest_marker=lambda name: mark,
        path=project / "test_a.py",
        config=SimpleNamespace(
            invocation_params=SimpleNamespace(dir=project), getoption=lambda name: False
        ),
    )
    (project / "a.tape").touch()  # for the options that recording would override
    return FixtureProxy(test, record=keywords.keys().isdisjoint(["offline", "config"]))


def command_for(option):
    if option.group in ("effects", "findings", "judge"):
        return "run", ["--", "agent"]
    if option.group in ("run", "drill"):
        return option.group, ["--", "agent"]
    return "serve", ["--replay=t"] if option.group == "playback" else []


@pytest.mark.parametrize("option", KEYS, ids=lambda option: option.name)
def test_an_option_reaches_every_way_in(option, cli, project, options_of):
    value, (command, rest) = example(option, project), command_for(option)
    (file := project / "a.toml").write_text(f"{option.key} = {json.dumps(value)}")
    flag = f"--{option.key}" if value is True else f"--{option.key}={value}"
    ways = [
        options_of(cli, command, flag, *rest),
        options_of(cli, command, "--config", file, *rest),
    ]
    if option.name in PROXY_OPTIONS:
        assert option.name in inspect.signature(Proxy).parameters
        ways.append(options_of(Proxy, **{option.name: value}))
        ways.append(options_of(marked, project, **{option.name: value}))
        if "Proxy" not in option.explicit_in:
            ways.append(options_of(Proxy, config=file))
        if "pytest" not in option.explicit_in:
            ways.append(options_of(marked, project, config=file))
    else:
        with pytest.raises(TapdeckError, match="only on the command line"):
            Proxy(**{option.name: value})
    (held,) = {getattr(options, option.name) for options in ways}
    assert held != option.default
    assert cli.json("config", "--config", file)["settings"][option.key]["source"].endswith("line 1")


@pytest.mark.parametrize("name", PROXY_OPTIONS)
def test_a_value_of_the_wrong_type_is_a_tapdeck_error_that_names_the_option(name, project):
    for start in (Proxy, lambda **keywords: marked(project, **keywords)):
        with pytest.raises(TapdeckError, match=f"^{name}: "):
            start(**{name: object()})


@pytest.mark.parametrize(
    ("name", "value"),
    [("speed", -1), ("speed", "nan"), ("max_cost", 0), ("port", 65536), ("max_calls", 1.5)],
)
def test_a_number_out_of_range_is_refused_alike(cli, name, value):
    with pytest.raises(TapdeckError, match=f"{name}: .* is not"):
        Proxy("mock", **{name: value})
    assert " is not " in cli("serve", f"--{OPTIONS[name].key}={value}", status=2).stderr


def test_a_misspelt_argument_gets_the_nearest():
    with pytest.raises(TapdeckError, match="Did you mean max_calls") as raised:
        Proxy("mock", max_call=1)
    assert isinstance(raised.value, TypeError)


def test_a_compiled_pattern_keeps_its_flags(tmp_path):
    pattern, tape = re.compile(r"hunter\d", re.IGNORECASE), tmp_path / "a.tape"
    with Proxy("mock", redact=[pattern]) as proxy:
        send(proxy.url, body=chat("HUNTER2 at STEP1"))
    proxy.export(tape)
    assert "HUNTER2" not in tape.read_text()


def test_keys_that_a_command_has_no_use_for_are_left_out(cli, project, options_of):
    (project / "tapdeck.toml").write_text(
        'speed = 2\nfault = "drop"\ntape = "mine"\nport = 4141\nmask = "uuid"\njobs = 2'
    )
    assert options_of(cli, "serve").replay == ()
    drill = options_of(cli, "drill", "--mask=timestamp", "--", "agent")
    assert (drill.faults, drill.tape, drill.port, drill.jobs) == ((), None, 0, 2)
    assert drill.mask == ("uuid", "timestamp")


def test_a_drills_own_key_is_checked_with_its_line(cli, project):
    (project / "tapdeck.toml").write_text('\nfail-on = "sulking"')
    assert "line 2: choose from" in cli("drill", "--", "agent", status=2).stderr


def test_proxy_honours_prices_limits_and_a_token(project, upstream):
    (prices := project / "prices.toml").write_text('["*"]\ninput = 0\noutput = 0\nrequest = 2')
    with Proxy(upstream.url, prices=prices, max_body="1kB", token="sesame") as proxy:
        assert send(proxy.url).status == 200
        assert send(proxy.url, body=b"x" * 2000).status == 413
        assert send(proxy.url, "/_tapdeck/api/faults", b"", method="GET").status == 401
        assert proxy.env["TAPDECK_TOKEN"] == "sesame"
    assert proxy.calls[0].call.cost_usd == 2


def test_rules_can_come_from_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe:
        pipe.write('[[fault]]\nkind = "error"\nstatus = 503')
        pipe.close()
        with Proxy("mock", fault_files=f"/dev/fd/{reading}") as proxy:
            assert send(proxy.url).status == 503
