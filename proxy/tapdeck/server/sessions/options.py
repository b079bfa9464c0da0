"""Turns what a test asks for into a session's settings, within what the proxy's owner allows."""

import dataclasses
import os.path
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.faults.files import PRESETS
from tapdeck.faults.rule import rule_from
from tapdeck.options import OPTIONS, Options, from_arguments
from tapdeck.options.config import suggestion
from tapdeck.options.declaration import blaming
from tapdeck.server.routing import SESSION_PREFIX
from tapdeck.server.scope import Scope
from tapdeck.server.settings import Settings
from tapdeck.store import Store
from tapdeck.store.saving import existing_tape

ALLOWED = (
    *("tape", "replay", "match", "ignore", "mask", "speed", "on_miss", "fork_at", "learn"),
    *("faults", "fault_files", "seed", "max_repeats", "max_calls", "max_cost", "strict", "offline"),
)
"""The options that a test may set. A new option is the owner's alone until it is listed here."""
_ADDED_UP = ("ignore", "mask")
_OF_ONE_REPLAY = ("on_miss", "fork_at", "learn")
_TAPE_FILE, _RULE_FILE = ".tape", ".toml"


class TapeFolder(Struct, frozen=True):
    """The folder of `--tapes`, outside which a session touches no file."""

    root: Path | None = None

    def locate(self, name: str | Path, suffix: str = _TAPE_FILE) -> Path:
        """Return the real path of a file in the folder, which need not exist yet."""
        if self.root is None:
            raise SettingError(
                f"{str(name)!r} would be a file, and sessions have no folder for files. "
                "Start the proxy with `tapdeck serve --tapes DIR`."
            )
        try:
            root = Path(os.path.realpath(self.root))
            path = Path(os.path.realpath(root / name))
            # After a loop of links, `realpath` leaves the rest of a path unresolved.
            if not path.is_relative_to(root) or Path(os.path.realpath(path)) != path:
                raise SettingError(f"{str(name)!r} leads out of the folder of --tapes, {root}")
            if path.suffix.lower() != suffix:
                raise SettingError(f"{str(name)!r} must name a file that ends in {suffix}")
            if (path.exists() or path.is_symlink()) and not path.is_file():
                raise SettingError(f"{str(name)!r} is not a regular file")
        except SettingError:
            raise
        except (OSError, ValueError) as error:
            raise SettingError(f"{str(name)!r} cannot be used as a path: {error}") from None
        return path

    def file_for(self, tape: str) -> Path | None:
        """Return the file of a tape that is named with or without `.tape`, if it can have one."""
        if tape.lower().endswith(_TAPE_FILE):
            return self.locate(tape)
        return self.locate(tape + _TAPE_FILE) if self.root else None


class Plan(Struct, frozen=True):
    settings: Settings
    record_to: Path | None
    """The tape file to save if the test passes."""
    writes: frozenset[str]
    """The tapes and files that no other session may write meanwhile."""


def plan_session(asked: Mapping[str, Any], id: str, proxy: Scope, folder: TapeFolder) -> Plan:
    """Check a test's options, and read the files that they name. This blocks."""
    given, owner = _checked(asked, folder), proxy.settings
    with blaming("tape"):
        name, record_to = (
            _recording(given["tape"], id, proxy, folder) if "tape" in given else (id, None)
        )
    with blaming("replay"):
        given["replay"] = tuple(_tape(one, proxy, folder) for one in given.get("replay", ()))
    options = _on_top_of(owner, given | {"tape": name})
    settings = owner.for_session(options)
    _check_going_live(given, settings, owner)
    writes = [record_to or name, *(options.replay if options.learn else ())]
    # Many file systems take two names that differ only in case for one.
    keys = (str(one).casefold() if isinstance(one, Path) else one for one in writes)
    return Plan(settings, record_to, frozenset(keys))


def _checked(asked: Mapping[str, Any], folder: TapeFolder) -> dict[str, Any]:
    for name in asked:
        if name not in OPTIONS:
            raise SettingError(f"there is no option {name[:80]!r}. {suggestion(name, ALLOWED)}")
        if name not in ALLOWED:
            raise SettingError(
                f"a session cannot set {name}. Whoever starts the proxy can: --{OPTIONS[name].key}"
            )
    values = dict(asked)
    with blaming("faults"):
        values["faults"] = [rule_from(one).text for one in _listed(asked.get("faults"))]
    with blaming("fault_files"):  # placed first, since checking a rule file reads it
        values["fault_files"] = [_rules(one, folder) for one in _listed(asked.get("fault_files"))]
    return {one.option.name: one.value for one in from_arguments(values)}


def _listed(value: object) -> list[object]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _rules(name: object, folder: TapeFolder) -> Path:
    if not isinstance(name, str):
        raise SettingError("it takes the name of a preset or of a file, as text")
    if name.lower().endswith(_RULE_FILE):
        return folder.locate(name, _RULE_FILE)
    if (preset := PRESETS.get(name.strip().lower())) is None:
        raise SettingError(
            f"{name[:80]!r} is no preset, and a rule file's name ends in {_RULE_FILE}. "
            f"{suggestion(name, PRESETS)}"
        )
    return preset


def _recording(name: str, id: str, proxy: Scope, folder: TapeFolder) -> tuple[str, Path | None]:
    """Return the name in the store of the tape to record, and the file to save it in."""
    if name == proxy.settings.label.name or name.startswith(SESSION_PREFIX):
        raise SettingError(f"the name {name!r} is the proxy's own. Choose another.")
    if (path := folder.file_for(name)) is None:
        return name, None
    existing_tape(path)  # so that no call is paid for if it cannot be replaced
    if not name.lower().endswith(_TAPE_FILE):
        with _current_store(proxy) as store:
            if store.find_tape(name) is None:
                return name, path
    # A tape of its own, or the file would get an earlier run's calls too.
    return f"{path.stem[:100].strip()}-{id.removeprefix(SESSION_PREFIX)}", path


def _tape(name: str, proxy: Scope, folder: TapeFolder) -> str | Path:
    """Return a tape to replay. A name that the store lacks must not be tried as a path later."""
    if name and (path := folder.file_for(name)) and path.exists():
        return path
    if name.lower().endswith(_TAPE_FILE):
        raise SettingError(
            f"there is no tape at {path}. Record it, in a session with this name as its `tape`."
        )
    with _current_store(proxy) as store:
        store.tape(name)
    return name


def _current_store(proxy: Scope) -> Store:
    proxy.writer.flush()
    return Store.open(proxy.settings.db)


def _on_top_of(owner: Settings, given: dict[str, Any]) -> Options:
    """Return the owner's options with the session's on top. Lists add up, as markers' do."""
    base = owner.options
    if base.offline and given.get("offline") is False:
        raise SettingError("offline: a session cannot switch off the proxy's --offline")
    values = given | {name: getattr(base, name) + given.get(name, ()) for name in _ADDED_UP}
    values |= {"db": owner.db, "seed": given.get("seed", owner.seed)}
    if given["replay"]:
        # The owner's --on-miss only permits. If it applied unasked, a miss would pass unseen.
        values = {name: OPTIONS[name].default for name in _OF_ONE_REPLAY} | values
    else:
        for name in _OF_ONE_REPLAY:
            if given.get(name, OPTIONS[name].default) != OPTIONS[name].default:
                raise SettingError(f"{name} needs a tape: add `replay`")
        values |= {"replay": base.replay, "learn": False}
    return dataclasses.replace(base, **values)


def _check_going_live(given: Mapping[str, Any], own: Settings, owner: Settings) -> None:
    on_miss, allowed = given.get("on_miss", "error"), owner.options.on_miss
    if (on_miss in ("error", allowed) and "fork_at" not in given) or allowed == "live":
        return
    tools = own.router.tools  # the session's, since a replayed tape declares tools too
    if own.options.offline or (owner.router.mock and not (tools.upstreams or tools.hosts)):
        return  # nothing can leave the machine
    name = "fork_at" if "fork_at" in given else "on_miss"
    raise SettingError(
        f"{name}: a session's replay may go live only if the proxy was started with --on-miss live"
    )
