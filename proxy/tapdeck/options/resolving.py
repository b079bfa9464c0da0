"""Merges the config file, the environment and what was given directly, in that order."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from tapdeck.errors import UnknownArgument
from tapdeck.options.config import ConfigFile, find_config, read_config, suggestion
from tapdeck.options.declaration import Assignment, Option, Reader, blaming
from tapdeck.options.table import OPTIONS, Options

PROXY_OPTIONS = {name: option for name, option in OPTIONS.items() if name in vars(Options)}


class Resolved(Struct, frozen=True):
    assignments: dict[str, list[Assignment]]
    """For each option that was set, those that count: the last, or all that add up to its list."""
    file: ConfigFile | None
    warnings: list[str]
    """One for each key in the file that was skipped, which the caller must show."""

    @property
    def values(self) -> dict[str, Any]:
        """The arguments for `Options`."""
        return {
            name: sum((one.value for one in found), ()) if OPTIONS[name].repeats else found[0].value
            for name, found in self.assignments.items()
        }


def resolve(
    given: Sequence[Assignment],
    wanted: Iterable[Option[Any, Any]],
    reader: Reader = "command",
    folder: Path | None = None,
) -> Resolved:
    """Add to `given` what the config file and the environment say of the `wanted` options.

    The search for the file starts in `folder`, by default the current one.
    """
    wanted = [option for option in wanted if reader not in option.explicit_in]
    file = _config_file(given, folder)
    from_file, warnings = _from_file(file, wanted, reader) if file else ([], [])
    # A variable that a flag overrides is not even checked.
    overridden = {one.option for one in given if one.overrides}
    from_environment = _from_environment(one for one in wanted if one not in overridden)
    merged: dict[str, list[Assignment]] = {}
    if any(one.option.name == "on_miss" and one.value == "error" for one in given):
        # Whoever asks for that wants no call to go live, and a file's `fork-at` would send some.
        from_file = [one for one in from_file if one.option.name != "fork_at"]
    for one in (*from_file, *from_environment, *given):
        earlier = [] if one.overrides else merged.get(one.option.name, [])
        merged[one.option.name] = [*earlier, one]
    return Resolved(merged, file, warnings)


def from_arguments(arguments: Mapping[str, object]) -> list[Assignment]:
    """Check the keyword arguments of `Proxy` or of a marker. None is the same as no argument."""
    for name in arguments:
        if name in OPTIONS and name not in PROXY_OPTIONS:
            raise UnknownArgument(
                f"{name} works only on the command line, as --{OPTIONS[name].key}. Leave it out."
            )
        if name not in OPTIONS:
            raise UnknownArgument(f"there is no option {name!r}. {suggestion(name, PROXY_OPTIONS)}")
    return [OPTIONS[name].assign(one, name) for name, one in arguments.items() if one is not None]


def default_store() -> Path:
    """Return the store that a command would use without `--db`."""
    return Options(**resolve([], [OPTIONS["db"]]).values).store


def _config_file(given: Sequence[Assignment], folder: Path | None) -> ConfigFile | None:
    option = OPTIONS["config"]
    named = [one for one in given if one.option is option] or list(_from_environment([option]))
    if named:
        with blaming(named[-1].origin):
            return read_config((folder or Path()) / named[-1].value)
    try:
        folder = folder or Path.cwd()
    except FileNotFoundError:
        return None  # the current folder has been deleted
    return find_config(folder)


def _from_file(
    file: ConfigFile, wanted: Sequence[Option[Any, Any]], reader: Reader
) -> tuple[list[Assignment], list[str]]:
    assignments, warnings = [], []
    for key in file.keys:
        option = key.option
        if option not in wanted:
            if option.group == "otlp" and reader in ("Proxy", "pytest"):
                warnings.append(f"{key.place}: skipped {option.key}, which {reader} cannot honour")
        elif option.safe or file.trusted:
            origin = f"{key.place}: {option.key}"
            checked = option.assign(key.value, origin, file.path.absolute().parent)
            assignments.append(Assignment(option, checked.value, key.place))
        else:
            how = (
                "TAPDECK_CONFIG" if reader in ("Proxy", "pytest") else "--config or TAPDECK_CONFIG"
            )
            warnings.append(
                f"{key.place}: skipped {option.key}, because tapdeck found this file by itself and "
                f"the key is risky in a stranger's file. If you trust this file, name it with {how}."
            )
    return assignments, warnings


def _from_environment(options: Iterable[Option[Any, Any]]) -> Iterator[Assignment]:
    for option in options:
        if option.env and (value := os.environ.get(option.env)):
            yield option.assign(value, f"${option.env}")
