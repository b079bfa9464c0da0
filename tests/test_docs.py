"""The manual's generated page is current, and its links lead somewhere."""

import re
import tomllib
from pathlib import Path

import pytest

from scripts import write_cli_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    written = write_cli_reference.PAGE.read_text(encoding="utf-8")
    assert written == write_cli_reference.page(), "run scripts/write_cli_reference.py"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings_that_exist(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


ARCHITECTURE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


def test_the_architecture_page_names_only_code_that_exists():
    folders = [ROOT, ROOT / "scripts", ROOT / "proxy/tapdeck", ROOT / "inspector/tapdeck_inspector"]
    paths = re.findall(r"`(\w+/[\w/.]+|\w+\.py)`", ARCHITECTURE)
    assert paths
    assert [path for path in paths if not any((one / path).exists() for one in folders)] == []


def test_the_architecture_page_gives_each_dependency_its_licence():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    table = ARCHITECTURE.partition("## Dependencies")[2].lower()
    for requirement in (*project["dependencies"], *extras["mitm"], *extras["otel"]):
        assert re.match(r"[\w.-]+", requirement)[0] in table
