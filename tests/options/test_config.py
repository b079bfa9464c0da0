"""The config file: where it is found, what it may set, and what a mistake in it says."""

import os
import re
from pathlib import Path

import pytest

from tapdeck import Proxy, TapdeckError
from tapdeck.options import OPTIONS
from tests.support.client import send


def values(cli, *flags):
    return {key: one["value"] for key, one in cli.json("config", *flags)["settings"].items()}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tapdeck.toml", 'mask = "uuid"\nmax-calls = 3\n'),
        ("tapdeck.toml", '\ufeff# ours\r\nMask = ["uuid"]\r\n\r\nmax_calls = "3"\r\n'),
        ("tapdeck.toml", '[tool.tapdeck]\nmask = "uuid"\nmax-calls = 3'),
        ("pyproject.toml", '[project]\nname = "a"\n[tool.tapdeck]\nmask = "uuid"\nmax-calls = 3'),
    ],
)
def test_the_file_is_found_in_a_folder_above(cli, project, name, text):
    (project / name).write_bytes(text.encode())
    (project / "src" / "pyproject.toml").write_text('[project]\ndependencies = ["tapdeck"]')
    found = values(cli)
    assert (found["mask"], found["max-calls"]) == (["uuid"], 3)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("seed = 1\nmax-cals = 3", "line 2: there is no key 'max-cals'. Did you mean max-calls?"),
        ("seed = 1\n\nmax-calls = 0", "line 3: max-calls: 0 is not a whole number from 1 up"),
        ("seed = 1\nmask = uuid\n", "line 2: not valid TOML"),
        ("seed = 1\nmask = [\n", "line 2: not valid TOML"),
        ('redact = "\\d+"', "single quotes"),
        ('redact = ["a", "("]', "line 1: redact: the pattern '(' is not a regular expression"),
        ("ignore = 3", "line 1: ignore: it takes text"),
        ('faults = "drop:at=text"', "Give a rule to `fault`"),
        ("[drill]\njobs = 2", "line 1: there is no section [drill]"),
        ("max-calls = 1\nmax_calls = 2", "line 2: max-calls is set twice"),
    ],
)
def test_a_mistake_is_named_with_its_line(cli, project, text, says):
    (project / "tapdeck.toml").write_text(text)
    assert says in cli("config", status=2).stderr
    with pytest.raises(TapdeckError) as raised:
        Proxy("mock")
    assert says in str(raised.value) and "tapdeck.toml" in str(raised.value)


def test_the_line_is_tapdecks_and_not_another_tools(cli, project):
    (project / "pyproject.toml").write_text("[tool.ruff]\nignore = []\n[tool.tapdeck]\nignore = 1")
    assert "pyproject.toml, line 4: ignore" in cli("config", status=2).stderr


def test_a_found_file_cannot_set_the_keys_that_the_manual_lists(cli, project):
    manual = (Path(__file__).parents[2] / "docs" / "config.md").read_text(encoding="utf-8")
    table = manual.partition("| Because they can |")[2].partition("\n\n")[0]
    keys = re.findall(r"`([\w-]+)`", table)
    assert {"upstream", "otlp", "host", "db", "on-miss"} <= set(keys)
    assert {*keys, "config"} == {option.key for option in OPTIONS.values() if not option.safe}
    before = values(cli)
    (project / "tapdeck.toml").write_text("".join(f'{key} = "1"\n' for key in keys))
    assert values(cli) == before
    assert re.findall(r"skipped ([\w-]+)", cli("config").stderr) == keys


def test_a_found_file_cannot_send_a_replay_live_but_a_named_one_can(project, upstream, caplog):
    with Proxy("mock") as empty:
        empty.export(project / "empty.tape")
    (file := project / "tapdeck.toml").write_text('on-miss = "live"')
    with Proxy(upstream.url, replay=project / "empty.tape") as proxy:
        assert send(proxy.url).status == 404
    assert "line 1: skipped on-miss" in caplog.text and upstream.requests == []
    with Proxy(upstream.url, replay=project / "empty.tape", config=file) as proxy:
        assert send(proxy.url).status == 200


def test_db_is_relative_to_the_file_and_reaches_the_reading_commands(cli, project, monkeypatch):
    (file := project / "tapdeck.toml").write_text('db = "runs.db"\nfaults = "missing.toml"')
    with Proxy("mock", db=project / "runs.db", config=os.devnull) as proxy:
        send(proxy.url)
    assert "skipped db" in cli("calls").stderr
    assert cli.json("calls", "--config", file) == []  # TAPDECK_DB wins
    monkeypatch.delenv("TAPDECK_DB")
    assert len(cli.json("calls", "--config", file)) == 1
    monkeypatch.setenv("TAPDECK_CONFIG", "../tapdeck.toml")
    assert len(cli.json("calls")) == 1


def test_a_name_stays_a_name_and_a_file_is_beside_the_config(cli, project):
    (project / "mine").write_text('[[fault]]\nkind = "drop"')
    (file := project / "a.toml").write_text('faults = ["mine", "slow-model"]\nreplay = "last"')
    found = values(cli, "--config", file)
    assert (found["faults"], found["replay"]) == ([str(project / "mine"), "slow-model"], ["last"])


def test_arguments_win_and_lists_add(project):
    (project / "tapdeck.toml").write_text('seed = 1\nfault = "error:status=503,call=1"')
    with Proxy("mock", seed=2, faults="error:status=500,call=2") as proxy:
        assert [send(proxy.url).status for _ in range(3)] == [503, 500, 200]
    assert proxy.seed == 2


def test_asking_for_the_mock_drops_the_files_upstreams(project, upstream):
    (file := project / "a.toml").write_text(f'upstream = "anthropic={upstream.url}"')
    with Proxy("mock", config=file) as proxy:
        assert send(proxy.url, "/anthropic/v1/messages").status == 200
    assert upstream.requests == []


def test_proxy_keeps_its_own_port_and_store_and_says_what_it_cannot_do(
    project, caplog, monkeypatch
):
    monkeypatch.delenv("TAPDECK_DB")
    (file := project / "a.toml").write_text('port = 1\ndb = "a.db"\notlp = "http://127.0.0.1:1"')
    with Proxy("mock", config=file) as proxy:
        assert not proxy.url.endswith(":1")
    assert not (project / "a.db").exists()
    assert "skipped otlp, which Proxy cannot honour" in caplog.text


def test_config_shows_each_source_and_no_secret(cli, project, monkeypatch):
    (file := project / "a.toml").write_text(
        'upstream = "a=https://me:hunter2@h/v1?key=hunter2"\notlp = "http://me:hunter2@h"'
    )
    monkeypatch.setenv("TAPDECK_TOKEN", "hunter2")
    settings = cli.json("config", "--config", file)["settings"]
    sources = [settings[key]["source"] for key in ("otlp", "token", "seed")]
    assert sources == [f"{file}, line 2", "$TAPDECK_TOKEN", "default"]
    text = cli("config", "--config", file).stdout
    assert "@h/v1" in text and "hunter2" not in text + str(settings)


def test_a_named_file_must_exist(cli):
    assert "--config: cannot read none.toml" in cli("calls", "--config=none.toml", status=2).stderr
