"""Rule files: TOML with a `[[fault]]` table for each rule. The presets are such files."""

import tomllib
from pathlib import Path

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.faults.rule import Rule, rule_from
from tapdeck.faults.values import name_of, nearest, quote
from tapdeck.files import read_text

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
_SIZE_LIMIT = 1024 * 1024
_LIST_NAMES = ("fault", "faults", "rule", "rules")
_SHAPE = 'Each rule is a [[fault]] table with a line such as kind = "drop".'


def load_rules(file_or_preset: str | Path) -> list[Rule]:
    """Return the rules in a TOML file or, if there is no such file, in the preset of that name."""
    name = str(file_or_preset)
    rules = []
    for number, entry in enumerate(_entries(name), 1):
        try:
            rules.append(rule_from(entry))
        except SettingError as error:
            raise SettingError(f"{name}, rule {number}: {error}") from None
    if not rules:
        raise SettingError(f"{name} holds no rules. {_SHAPE}")
    return rules


def _entries(name: str) -> list[object]:
    text = _read(name)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{name} is not valid TOML: {error}. {_SHAPE}") from None
    entries = []
    for heading, value in document.items():
        if name_of(heading) not in _LIST_NAMES:
            raise SettingError(f"{name}: {quote(heading)} has no place in a rule file. {_SHAPE}")
        entries += value if isinstance(value, list) else [value]
    return entries


def _read(name: str) -> str:
    path = Path(name)
    preset = name.strip().lower().replace("_", "-").replace(" ", "-")
    try:
        text = read_text(PRESETS[preset] if preset in PRESETS and not path.is_file() else path)
    except TapdeckError as error:
        if path.suffix or path.name != name:
            raise SettingError(str(error)) from None
        raise SettingError(f"{error}, and it is no preset. {nearest(preset, PRESETS)}") from None
    if len(text) > _SIZE_LIMIT:
        raise SettingError(f"{name} is over 1 MiB, the limit for a rule file.")
    return text
