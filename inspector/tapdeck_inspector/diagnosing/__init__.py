"""`diagnose()`: reads a run, applies the rules, and asks a judge if one was named."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from tapdeck.errors import SettingError
from tapdeck.options import CommandOptions, default_store
from tapdeck.records import Tape, Turn
from tapdeck.store import Filter, Store
from tapdeck_inspector.diagnosing.loading import RunSource, load_run
from tapdeck_inspector.diagnosis.adapters import Adapter
from tapdeck_inspector.diagnosis.engine import apply_rules
from tapdeck_inspector.diagnosis.settings import RuleSettings
from tapdeck_inspector.diagnosis.verdict import Diagnosis


def diagnose(
    source: RunSource = "last",
    *,
    adapter: Adapter | None = None,
    db: str | PathLike[str] | None = None,
    safe_tools: str | Iterable[str] = (),
    unsafe_tools: str | Iterable[str] = (),
    mute: str | Iterable[str] = (),
    judge: str | None = None,
    judge_url: str | None = None,
    judge_command: str | None = None,
    judge_window: int | None = None,
    judge_timeout: float = 300,
    expect: str | None = None,
) -> Diagnosis:
    """Diagnose a tape by name, a tape file, a log file, a loaded log, or `Proxy.calls`.

    A log's format is told from its shape unless `adapter` names it. `db` is the store in which
    to look for a tape's name. The other arguments are the options of `tapdeck diagnose`. Nothing
    is sent anywhere without `judge` or `judge_command`.
    """
    options = CommandOptions(
        db=db or default_store(),
        safe_tools=safe_tools,
        unsafe_tools=unsafe_tools,
        mute=mute,
        judge=judge,
        judge_url=judge_url,
        judge_command=judge_command,
        judge_window=judge_window,
        judge_timeout=judge_timeout,
        expect=expect,
    )
    return Diagnostician(options, {"judge_url": judge_url}).diagnose(source, adapter)


class Diagnostician:
    """Diagnoses any number of runs with the same options, which it checks first."""

    def __init__(self, options: CommandOptions, typed: Mapping[str, object]) -> None:
        """`typed` has the options that were given for this command, and not in a config file."""
        if typed.get("judge_url") and options.judge is None:
            raise SettingError("--judge-url needs the name of a model there: add --judge MODEL")
        self._options, self._settings = options, RuleSettings.of(options)
        self._judge = None
        if options.judge is not None or options.judge_command:
            from tapdeck_inspector.judge.asking import choose_judge

            self._judge = choose_judge(options, typed)
        elif options.expect:
            raise SettingError("--expect is for a judge: add --judge MODEL or --judge-command CMD")

    def check_judge(self) -> None:
        """Raise if there is a judge that could not be asked, as when its key is missing."""
        if self._judge:
            self._judge.check()

    def diagnose(self, source: RunSource, adapter: Adapter | None = None) -> Diagnosis:
        db = self._options.store
        loaded = load_run(source, adapter, db, self._settings.names)
        diagnosis = apply_rules(loaded.run, self._settings.mute, tape_is_open=loaded.is_open)
        if loaded.reproducer:
            diagnosis = loaded.reproducer.fit(diagnosis)
        if self._judge is None:
            return diagnosis
        from tapdeck_inspector.judge.findings import with_verdict
        from tapdeck_inspector.judge.judging import judge_run

        of = loaded.tape or _subject(source, db)
        expect, mute = self._options.expect or "", self._settings.mute
        verdict = judge_run(self._judge, loaded.run, diagnosis, of, expect, mute, db)
        return with_verdict(diagnosis, verdict, mute)


def _subject(source: RunSource, db: Path) -> Tape | str:
    """Return the stored tape whose calls these all are, or else a name for the source."""
    if isinstance(source, str | PathLike):
        return str(source)
    if not (calls := [turn.call for turn in source if isinstance(turn, Turn)]):
        return "the log"
    with Store.open(db) as store:
        tape = store.find_tape(calls[0].tape)
        return tape if tape and store.calls(Filter(tape=tape.name)) == calls else calls[0].tape
