"""Which directory a drill with `--isolate` copies."""

from tapdeck_inspector.drill.isolation.template import project_root


def test_only_what_git_takes_for_a_repository_is_copied(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    project, working = tmp_path / "project", tmp_path / "project" / "agent"
    (project / ".git").mkdir(parents=True)
    working.mkdir()
    assert project_root(working) == working
    (project / ".git" / "HEAD").touch()
    assert project_root(working) == project
    (working / ".git").write_text("gitdir: elsewhere")
    assert project_root(working) == working
