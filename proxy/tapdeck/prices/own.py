"""The user's own prices: a TOML file with one table of `Rates` for each model name or glob."""

import tomllib
from pathlib import Path

import msgspec

from tapdeck.errors import SettingError
from tapdeck.prices.rates import Rates


def read_price_file(path: Path) -> dict[str, Rates]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingError(f"cannot read the price file {path}: {error}") from error
    own = {}
    for model, table in tables.items():
        try:
            if isinstance(table, dict):
                table = {key.lower(): value for key, value in table.items()}
            rates = msgspec.convert(table, Rates, strict=False)
            if rates == Rates():
                raise msgspec.ValidationError("it has no prices")
        except msgspec.ValidationError as error:
            raise SettingError(
                f"{path}, [{model}]: {error}. Give each model `input` and `output` in dollars "
                "per million tokens, or only the rates that `tapdeck prices` asks for, and quote "
                'a name with a dot: ["gpt-4.1"]'
            ) from error
        own[model.strip().lower()] = rates
    return own
