"""A command that runs an agent, such as `run`, and the usual mistakes with its `--`."""

from itertools import pairwise

import click

from tapdeck.errors import SettingError
from tapdeck_inspector.cli.long_help import LongHelpCommand

_UNLIKELY_IN_AN_AGENT = ("--upstream", "--replay", "--tape", "--fault", "--faults", "--intercept")


class AgentCommand(LongHelpCommand):
    """Its argument `command` takes everything from the first word that is not an option."""

    allow_interspersed_args = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        example = f"tapdeck {self.name} [OPTIONS] -- python agent.py"
        typed = list(args)
        try:
            rest = super().parse_args(ctx, args)
        except click.MissingParameter:
            raise SettingError(f"name the command that starts your agent: {example}") from None
        command = ctx.params["command"]
        for flag, value in pairwise(typed[: -len(command)]):
            if flag in ("--tape", "--replay") and value == "--":
                raise SettingError(f"{flag} needs the name of a tape before the `--`")
        # Only without a `--`, since whoever types one knows which options are whose.
        for word in () if "--" in typed else command:
            if (flag := word.partition("=")[0]) in _UNLIKELY_IN_AN_AGENT:
                click.echo(
                    f"tapdeck: warning: {flag} comes after your command, so your command gets it "
                    f"and tapdeck does not. Put tapdeck's options first: {example}",
                    err=True,
                )
        return rest
