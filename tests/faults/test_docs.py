"""docs/faults.md is partly generated. To bring it up to date: python tests/faults/test_docs.py"""

import re
import shlex
import textwrap
from pathlib import Path

from tapdeck.faults import load_rules, parse_rule, reference

PAGE = Path(__file__).parents[2] / "docs" / "faults.md"


def key_table(keys):
    rows = [["Key", "Value", "Default", "Meaning"], ["---"] * 4]
    for key in keys:
        value = key.value.replace("|", r"\|")
        rows.append([f"`{key.name}`", f"`{value}`", key.default or "", key.help])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def entry(kind):
    about = textwrap.fill(f"{kind.summary} {kind.notes}", 100)
    targets = " or a ".join(kind.on)
    parts = [f"### `{kind.kind}`", about, f"It acts on a {targets}. Example: `{kind.example}`"]
    return "\n\n".join([*parts, key_table(kind.keys)] if kind.keys else parts)


def regenerated(page):
    kinds = reference.kinds()
    sections = {
        "selectors": key_table(reference.selectors()),
        "order": textwrap.fill(", ".join(f"`{kind.kind}`" for kind in kinds), 100),
        "kinds": "\n\n".join(map(entry, kinds)),
    }
    for name, text in sections.items():
        before, mark, rest = page.partition(f"<!-- generated: {name} -->")
        page = f"{before}{mark}\n\n{text}\n\n{rest[rest.index('<!-- end -->') :]}"
    return page


def test_the_reference_is_up_to_date():
    page = PAGE.read_text(encoding="utf-8")
    assert page == regenerated(page), __doc__


def test_the_recipes_and_the_sample_file_are_valid(tmp_path):
    page = PAGE.read_text(encoding="utf-8")
    words = shlex.split(" ".join(re.findall(r"^tapdeck run .*", page, re.MULTILINE)))
    kinds = {parse_rule(words[n + 1]).kind for n, word in enumerate(words) if word == "--fault"}
    assert kinds >= {"drop", "error", "rate_limit", "stall", "max_connections", "tool_result"}
    sample = tmp_path / "faults.toml"
    sample.write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert [rule.kind for rule in load_rules(sample)] == ["error", "drop"]


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
