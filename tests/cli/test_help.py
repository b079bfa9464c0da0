"""The commands' help, and the advice that a new user's usual mistakes get."""

import shlex

import click
import pytest

from scripts.write_cli_reference import commands
from tapdeck.store import Store
from tapdeck_inspector.cli import main


def test_every_example_in_the_help_uses_commands_and_options_that_exist():
    by_path = {context.command_path: context.command for context in commands()}
    examples = [
        shlex.split(line.partition(" > ")[0], comments=True)
        for command in (main, *by_path.values())
        for block in command.help.split("\b")[1:]
        for line in block.partition("\n\n")[0].splitlines()
        if line.strip().startswith("tapdeck ") and "|" not in line
    ]
    assert len(examples) > 40
    for words in examples:
        depth = 3 if words[1] == "fault" else 2
        command = by_path[" ".join(words[:depth])]
        _, left_over, _ = command.make_parser(click.Context(command)).parse_args(words[depth:])
        assert not left_over, words


@pytest.mark.parametrize(
    ("name", "first"), [("run", "--tape"), ("serve", "--port"), ("drill", "--replay")]
)
def test_a_long_help_opens_with_the_usual_options_and_leaves_none_out(cli, name, first):
    options = cli(name, "--help").stdout.partition("\nUsual options:\n")[2]
    assert options.split()[0] == first
    rows = [line.split()[:2] for line in options.splitlines() if line.startswith("  -")]
    listed = [word for row in rows for word in row if word.startswith("--")]
    params = main.get_command(click.Context(main), name).params
    flags = [flag for one in params for flag in one.opts if flag.startswith("--")]
    assert sorted(listed) == sorted([*flags, "--help"])


@pytest.mark.parametrize(
    ("command", "status", "says"),
    [
        ("timelin", 2, "Did you mean timeline?"),
        ("replay refund", 2, "tapdeck run --replay TAPE"),
        ("run --upstream mock", 2, "name the command that starts your agent"),
        ("run --upstream mock --tape -- true", 2, "--tape needs the name of a tape"),
        ("drill --upstream mock --replay -- true", 2, "--replay needs the name of a tape"),
        ("show last", 1, "there is no call yet"),
        ("show refund", 2, "tapdeck calls --tape refund"),
        *(
            (f"{name} refund", 2, f"tapdeck {name} --tape refund")
            for name in ("calls", "tail", "conversations", "stats", "prices")
        ),
        ("prune --all refund", 2, "tapdeck prune --tape refund"),
    ],
)
def test_a_usual_mistake_gets_the_next_step(cli, db, command, status, says):
    with Store.open(db, write=True) as store:
        store.add("refund", [])
    assert says in cli(*command.split(), status=status).stderr


@pytest.mark.parametrize(
    ("words", "warned"), [("agent --replay=a", True), ("-- agent --replay=a", False)]
)
def test_an_option_of_ours_after_the_command_is_pointed_out_unless_dashes_came_first(
    capsys, words, warned
):
    run = main.get_command(click.Context(main), "run")
    assert run.make_context("run", words.split()).params["command"] == ("agent", "--replay=a")
    assert ("--replay comes after your command" in capsys.readouterr().err) == warned


def test_a_whole_command_line_in_one_word_is_explained(cli):
    done = cli.process("run", "--upstream", "mock", "--", "python agent.py", status=127)
    assert "give each argument as a separate word" in done.stderr
