"""Shell completion: what is offered, that the store is left alone, and that names stay text."""

import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from scripts.write_cli_reference import commands
from tapdeck.store import Store
from tapdeck.store.tapes import Label, touch
from tapdeck_inspector.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
AWKWARD = ["x a,b:c=d", "x$(touch ran)", "x`touch ran`", "x'\";touch ran #", "x\\*!!", "x東京"]


def press_tab(line, shell="fish", word=None):
    """The type and the value of each suggestion."""
    word = line.rpartition(" ")[2] if word is None else word
    env = {"_TAPDECK_COMPLETE": f"{shell}_complete", "COMP_LINE": line, "COMP_WORD": word}
    result = CliRunner().invoke(main, env=env, catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return [tuple(row.split("\t")[:2]) for row in result.stdout.split("\n") if row]


def offered(*args, **more):
    return [value for type, value in press_tab(*args, **more) if type == "plain"]


def add_tapes(db, *names, owner=None):
    with Store.open(db, write=True) as store:
        for name in names:
            touch(store.connection, Label(name, owner=owner), 0)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def test_every_parameter_that_takes_a_tape_offers_the_tapes(db):
    add_tapes(db, "refund")
    takes_no_stored_tape = {f"tapdeck {name} --tape" for name in ("show", "chunks", "sql", "diff")}
    takes_no_stored_tape |= {"tapdeck import --tape", "tapdeck serve --tapes"}
    silent = set()
    for context in commands():
        for one in context.command.params:
            names = f"{one.opts} {one.metavar}".lower()
            is_side_of_diff = context.info_name == "diff" and isinstance(one, click.Argument)
            values = (item.value for item in one.shell_complete(context, "re"))
            if ("tape" in names or is_side_of_diff) and "refund" not in values:
                silent.add(f"{context.command_path} {one.opts[0]}")
    assert silent == takes_no_stored_tape, "give the parameter a type from cli/value_types.py"


@pytest.mark.parametrize(
    ("line", "values", "files"),
    [
        ("timel", ["timeline"], False),
        ("fault ad", ["add"], False),
        ("run --repl", ["--replay"], False),
        ("run --match e", ["exact"], False),
        ("run --upstream ", ["mock"], False),
        ("run --fault dr", ["drop"], False),
        ("fault add dr", ["drop"], False),
        ("run --faults flaky-n", ["flaky-network"], True),
        ("run -- python ", [], True),
        ("timeline ", ["last", "new", "old"], True),
        ("diff old n", ["new"], True),
        ("drill --replay=o", ["old"], True),
        ("prune --tape ", ["last", "new", "old"], False),
        ("run --tape ", ["new", "old"], False),
    ],
)
def test_what_is_offered(db, line, values, files):
    add_tapes(db, "old", "new")
    add_tapes(db, "one of a drill's cells", owner="old")
    assert offered(f"tapdeck {line}") == values
    assert ("file" in dict(press_tab(f"tapdeck {line}"))) == files


def test_the_store_is_the_one_that_the_command_would_use(db, monkeypatch):
    for path, name in ((db, "t-variable"), ("my flag.db", "t-flag"), ("file.db", "t-file")):
        add_tapes(path, name)
    Path("my.toml").write_text('db = "file.db"')
    assert offered("tapdeck timeline t") == ["t-variable"]
    assert offered("tapdeck timeline --db 'my flag.db' t") == ["t-flag"]
    monkeypatch.setenv("NAME", "file")
    assert offered("tapdeck run --db $NAME.db --replay t") == ["t-file"]
    monkeypatch.delenv("TAPDECK_DB")
    assert offered("tapdeck timeline --config my.toml t") == ["t-file"]


def test_no_store_is_made_or_upgraded_and_a_broken_one_is_passed_over():
    shutil.copy(FIXTURES / "store-1.db", "old.db")
    add_tapes("new.db", "recent")
    Path("broken.db").write_text("not a database" * 100)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert offered("tapdeck timeline --db old.db r") == ["released"]
    assert offered("tapdeck timeline --db new.db r") == ["recent"]
    for flag in ("--db missing/a.db", "--db broken.db", "--db .", "--config broken.db"):
        assert offered(f"tapdeck timeline {flag} ") == ["last"]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_tape_that_is_being_recorded_is_offered_while_the_store_is_locked(db):
    with Store.open(db, write=True) as store:
        touch(store.connection, Label("running"), 0)
        with closing(sqlite3.connect(db)) as writer:
            writer.execute("begin immediate")
            assert offered("tapdeck timeline r") == ["running"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_name_with_control_characters_or_like_an_option_is_not_offered(db, shell):
    add_tapes(db, "a\nplain\tb", "a\x1b[2J", "a\tb", "--judge-command=sh", "fine")
    assert offered("tapdeck timeline ", shell) == ["last", "fine"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("typed", ["x", "x\\"])
def test_bash_reads_each_name_back_as_one_word(db, typed):
    add_tapes(db, *reversed(AWKWARD))
    words = " ".join(offered(f"tapdeck timeline {typed}", "bash"))
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {words}"], encoding="utf-8")
    assert printed.splitlines() == AWKWARD
    assert not Path("ran").exists()


def test_bash_gets_only_the_part_of_the_word_that_it_replaces(db):
    add_tapes(db, "a:b c", "a:$(id)")
    assert offered("tapdeck calls --tape=a:b", "bash", word="b") == ["b\\ c"]
    assert offered('tapdeck calls --tape "a', "bash", word="a") == ["a:b c"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_bash_script_offers_tapes_and_files_together(cli, db):
    add_tapes(db, "run 1")
    Path("run.tape").touch()
    Path("runs").mkdir()
    answer = "".join("\t".join(row) + "\t\n" for row in press_tab("tapdeck timeline ru", "bash"))
    Path("tapdeck").write_text(f"#!/bin/sh\nprintf %s {shlex.quote(answer)}")
    Path("tapdeck").chmod(0o700)
    script = cli("completion", "bash").stdout
    script += "_tapdeck_completion ./tapdeck ru 2>/dev/null; printf '%s\\n' \"${COMPREPLY[@]}\""
    printed = subprocess.check_output(["bash", "-c", script], encoding="utf-8")
    assert printed.splitlines() == ["run\\ 1", "run.tape", "runs/"]
