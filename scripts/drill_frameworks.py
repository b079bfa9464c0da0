"""Drills real agents, and checks each verdict against what the agent really did.

    python scripts/drill_frameworks.py --install-dir DIR [--keep DIR] [NAME...]

The frameworks refund an order, and Claude Code fixes a failing test. Each keeps a ledger that tapdeck
never reads, from which real_agents/witness.py works out the true verdict. No agent needs a mask or a
wrapper, and the model is a script on loopback, so no key is needed. `told_model` and `unknown` count
as undecided, unless the ledger shows a repeat.

It needs Linux, git and npm. The first run installs the agents in DIR; after that, each takes a minute
or two. The exit status is 1 if any verdict disagrees with the ledger.
"""

import sys
from collections import Counter, defaultdict

from real_agents.command_line import begin, print_table, show_evidence
from real_agents.drill_trial import CheckedCell, DrillFailed, run_drills
from real_agents.drilled import SUBJECTS

from tapdeck_inspector.drill.report import VERDICTS


def print_matrix(name: str, cells: list[CheckedCell]) -> None:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for one in cells:
        verdict = one.cell["verdict"]
        shown = f"{verdict}, BUT {one.truth}" if one.disagrees else verdict
        rows[one.cell["fault"]][one.cell["target"]] = shown
    targets = list(dict.fromkeys(one.cell["target"] for one in cells))
    table = [[fault, *(row.get(target, "·") for target in targets)] for fault, row in rows.items()]
    print()
    print_table([[name, *targets], *table])
    for one in cells:
        if one.disagrees:
            print(f"{one.cell['fault']} on {one.cell['target']}")
            print(f"  the drill   {one.cell['summary']}\n  the ledger  {one.deeds}")
    sys.stdout.flush()


def print_counts(drills: dict[str, list[CheckedCell]]) -> None:
    everything = [one for cells in drills.values() for one in cells]
    seen = [name for name in VERDICTS if any(one.cell["verdict"] == name for one in everything)]
    table = [["agent", "cells", *seen, "agree", "undecided", "disagree"]]
    for name, cells in (*drills.items(), ("all", everything)):
        verdicts = Counter(one.cell["verdict"] for one in cells)
        counts = [
            len(cells),
            *(verdicts[verdict] for verdict in seen),
            sum(one.agrees for one in cells),
            sum(one.undecided for one in cells),
            sum(one.disagrees for one in cells),
        ]
        table.append([name, *map(str, counts)])
    print()
    print_table(table)


def main() -> int:
    checked, broken = {}, []
    with begin(__doc__, list(SUBJECTS)) as (names, installation, root):
        for name in names:
            print(f"Drilling {name}...", file=sys.stderr)
            try:
                drills = run_drills(SUBJECTS[name], installation, root / name.replace("/", "-"))
            except DrillFailed as error:
                show_evidence(str(error))
                broken.append(name)
                continue
            for options, cells in drills.items():
                title = f"{name} {options}".strip()
                checked[title] = cells
                print_matrix(title, cells)
    print_counts(checked)
    if broken:
        print(f"These could not be drilled: {', '.join(broken)}")
    wrong = any(one.disagrees for cells in checked.values() for one in cells)
    return 1 if wrong or broken else 0


if __name__ == "__main__":
    sys.exit(main())
