"""The copies of --isolate: each is fresh, and none leads back to the user's files."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tapdeck.errors import TapdeckError
from tapdeck_inspector.drill.isolation.copies import Copies
from tapdeck_inspector.drill.process import run_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the runs are shell commands")
GIT = "git -c user.name=A -c user.email=a@example.com -c protocol.file.allow=always"
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    for name in ("user/shop", "temporary"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "user/shop")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    yield Path.cwd()
    assert list((tmp_path / "temporary").iterdir()) == []


def sh(line):
    return subprocess.check_output(f"set -e; {line}", shell=True, text=True)


def everything(folder):
    return {
        path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


async def output(copies, line):
    async def run(place):
        variables = place.environment(os.environ)
        exit = await run_command(f"set -e; {line}", variables, b"", bool, place.directory)
        assert exit.status == 0, exit.stderr
        return exit.stdout

    return (await copies.lend(run))[0]


async def in_turn(shop, *lines):
    """The output of each line, run in a copy. Nothing of the user's may change meanwhile."""
    before = everything(shop.parent)
    with closing(Copies("sh", ())) as copies:
        outputs = [await output(copies, line) for line in lines]
    assert everything(shop.parent) == before
    return outputs


async def test_a_copy_that_is_used_again_is_as_good_as_new(shop):
    sh("mkdir -p a/b c e; echo one > a/b/f; echo two > g; echo 3 > c/h; ln -s g link")
    look = "ls -lR | grep -v ^total; cat a/b/f g c/h"
    spoil = "rm -r a link; echo x > a; cp -p g t; echo owt > g; touch -r t g; mkdir -p n/m; "
    spoil += "chmod 0 n/m c; touch e/new; ln -s a link"
    first, _, again, _, last = await in_turn(shop, look, spoil, look, 'rm -r "$PWD"', look)
    assert first == again == last
    assert first.endswith("one\ntwo\n3\n")


async def test_no_link_leads_back_to_the_original(shop):
    sh(f"mkdir d; touch d/f; ln d/f hard; ln -s {shop}/d whole; ln -s ../shop/d/f around")
    sh(f"ln -s {shop} ../alias; ln -s {shop.parent}/alias/d/f aliased; ln -s {shop}/new dangling")
    write = "for f in hard whole/f around aliased dangling; do echo $f >> $f; done; cat d/f new"
    assert await in_turn(shop, write) == ["whole/f\naround\naliased\ndangling\n"]


async def test_a_link_that_leads_outside_still_works_and_is_reported():
    sh("echo shared > ../data; ln -s ../data data; mkfifo pipe")
    with closing(Copies("sh", ())) as copies:
        assert await output(copies, "cat data") == "shared\n"
        (note,) = copies.notes()
    assert note.endswith("could write to them: data.")


async def test_packages_are_copied_once_until_a_run_writes_into_one(shop):
    sh("mkdir -p node_modules/p; echo old > node_modules/p/i.js")
    links = "ls -l node_modules/p/i.js | awk '{print $2}'; cat node_modules/p/i.js"
    replace, write = "rm node_modules/p/i.js; echo new >", "echo new >"
    outputs = await in_turn(
        shop, f"{replace} node_modules/p/i.js", links, f"{write} node_modules/p/i.js", links
    )
    assert outputs[1::2] == ["2\nold\n", "1\nold\n"]


async def test_a_run_is_told_if_one_beside_it_wrote_into_a_package():
    sh("mkdir node_modules; echo old > node_modules/i.js")
    with closing(Copies("sh", ())) as copies:

        async def write_and_start_another(place):
            (place.directory / "node_modules/i.js").write_text("newer")
            return await copies.lend(lambda other: asyncio.sleep(0))

        assert await copies.lend(write_and_start_another) == ((None, False), False)


@pytest.mark.parametrize("venv", [".venv", "../venv"])
async def test_an_editable_install_imports_from_the_copy(shop, monkeypatch, venv):
    sh(f"{sys.executable} -m venv --without-pip {venv}; mkdir src; echo 'N = 1' > src/mine.py")
    folder = Path(venv).resolve()
    next(folder.glob("lib/*/site-packages")).joinpath("mine.pth").write_text(f"{shop}/src\n")
    (folder / "bin/tool").write_text(f"#!{folder}/bin/python -B\nimport mine; print(mine.N)\n")
    (folder / "bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    assert await in_turn(shop, "echo 'N = 2' > src/mine.py; tool") == ["2\n"]


@needs_git
@pytest.mark.parametrize("directory", ["shop", "tree", "tree/part", "shop/module"])
async def test_git_works_in_a_copy_on_a_repository_of_its_own(shop, monkeypatch, directory):
    sh(f"git init -q; mkdir part; echo 1 > part/f; git add .; {GIT} commit -qm first")
    sh(f"git worktree add -q ../tree; {GIT} submodule add -q {shop} module")
    monkeypatch.chdir(shop.parent / directory)
    sh("echo 2 > staged; git add staged; echo 3 > untracked")
    look = "git status --short; git log --all --format=%s"
    expected = sh(look)
    commit = f"git add .; {GIT} commit -qm second; git gc -q; git worktree repair; git log -1"
    outputs = await in_turn(shop, look, commit, f"git worktree list | wc -l; {look}")
    assert outputs[0] == expected == outputs[2].partition("\n")[2]
    assert "second" in outputs[1]
    assert int(outputs[2].split()[0]) == (2 if "tree" in directory else 1)


async def test_a_copy_that_cannot_be_made_is_a_plain_error(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    with closing(Copies("sh", ())) as copies, pytest.raises(TapdeckError, match="set TMPDIR"):
        await output(copies, "true")
