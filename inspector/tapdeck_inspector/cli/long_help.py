"""A command whose `--help` lists the usual options first, and the others under headings."""

from collections.abc import Sequence
from typing import Any

import click

from tapdeck.options import OPTIONS

_HEADINGS = {
    "Usual options": (),
    "Drill": ("drill",),
    "Recording": ("tape", "upstream", "redact", "prices", "offline"),
    "Faults": ("faults",),
    "Replay": ("matching", "playback"),
    "Tools": ("tools", "effects"),
    "Checks and diagnosis": ("run", "findings", "judge"),
    "Limits for a runaway agent": ("guards",),
    "Sessions, for tests in any language": ("serve",),
    "Network": ("relay",),
    "OpenTelemetry": ("otlp",),
    "Other options": (),
}
"""The options under each heading, by their names or else by their groups."""
_USUAL, *_, _OTHER = _HEADINGS
_HEADING_OF = {member: heading for heading, members in _HEADINGS.items() for member in members}


class LongHelpCommand(click.Command):
    def __init__(self, *args: Any, usual: Sequence[str], **kwargs: Any) -> None:
        """`usual` names the options to list first, in that order."""
        super().__init__(*args, **kwargs)
        self._usual = usual
        self.params.sort(key=self._place)

    def _heading(self, param: click.Parameter) -> str:
        if param.name in self._usual:
            return _USUAL
        if option := OPTIONS.get(param.name or ""):
            return _HEADING_OF.get(option.name) or _HEADING_OF.get(option.group, _OTHER)
        return _OTHER

    def _place(self, param: click.Parameter) -> tuple[int, int]:
        rank = self._usual.index(param.name) if param.name in self._usual else 0
        return list(_HEADINGS).index(self._heading(param)), rank

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                sections.setdefault(self._heading(param), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{flags:22}", help) for flags, help in rows], col_max=22)
