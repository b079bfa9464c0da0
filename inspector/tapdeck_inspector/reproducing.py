"""Fits the `reproduce` commands of a diagnosis to the place where its tape is kept.

The rules see only calls, so they write `--replay NAME`. That finds neither a tape file nor a tape
in another store, and a drill's cell has a better command in the drill's report. Only the tape's
notes have the seed of its faults, and say whether the agent had to be intercepted.
"""

import shlex

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Tape
from tapdeck.store import Store
from tapdeck.store.database import default_path
from tapdeck_inspector.diagnosis.origins import is_random
from tapdeck_inspector.diagnosis.verdict import Diagnosis, Finding


class Reproducer(Struct, frozen=True):
    replay: tuple[str, ...]
    """The options that find the tape, and bring the agent's calls to it."""
    command: str | None = None
    """The command of a drill's cell, which serves for every finding."""
    seed: tuple[str, ...] = ()

    @classmethod
    def of(cls, store: Store, tape: Tape, *, name_store: bool = True) -> "Reproducer":
        elsewhere = store.path not in (None, default_path())
        db = ("--db", str(store.path)) if name_store and elsewhere else ()
        replay = [*db, "--replay", tape.name]
        if isinstance(hosts := tape.about.get("intercept"), list):
            # An agent that ignores the base URL would otherwise go straight to its provider.
            replay.append("--intercept")
            replay += (word for host in hosts for word in ("--intercept-host", str(host)))
        seed = ("--seed", str(tape.about["seed"])) if "seed" in tape.about else ()
        return cls(tuple(replay), _command_of_cell(store, tape), seed)

    def fit(self, diagnosis: Diagnosis) -> Diagnosis:
        return replace(diagnosis, findings=tuple(map(self._fit, diagnosis.findings)))

    def _fit(self, finding: Finding) -> Finding:
        words = shlex.split(finding.fix.reproduce or "")
        if words[2:3] != ["--replay"]:
            return finding
        if any(map(is_random, words[4:])):
            words[-2:-2] = self.seed
        words[2:4] = self.replay
        command = self.command or shlex.join(words)
        return replace(finding, fix=replace(finding.fix, reproduce=command))


def _command_of_cell(store: Store, tape: Tape) -> str | None:
    if not tape.owner:  # only a drill's cell is worth importing the drill, and with it every fault
        return None
    from tapdeck_inspector.drill.stored import stored_cell

    cell = stored_cell(store, tape)
    return cell.reproduce if cell else None
