"""The options that bear on the rules, which every place that shows a diagnosis must honour."""

from difflib import get_close_matches
from typing import Self

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.options import CommandOptions
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.effects import ToolNames
from tapdeck_inspector.diagnosis.verdict import JUDGE_CODES


class RuleSettings(Struct, frozen=True):
    names: ToolNames
    mute: frozenset[str]

    @classmethod
    def of(cls, options: CommandOptions) -> Self:
        """Take them from the options. A muted code that no finding has is an error."""
        mute = {code for one in options.mute for code in one.lower().replace(",", " ").split()}
        known = [*CATALOG, *JUDGE_CODES]
        if unknown := sorted(code[:60] for code in mute.difference(known)):
            near = get_close_matches(unknown[0], known, 1)
            hint = f"Did you mean {near[0]}?" if near else "A diagnosis shows each finding's code."
            raise SettingError(f"cannot mute {unknown[0]!r}, as no finding has that code. {hint}")
        return cls(ToolNames(options.safe_tools, options.unsafe_tools), frozenset(mute))
