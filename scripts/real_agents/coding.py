"""The coding agents' task, which is to fix a failing test, and the model's scripts for it."""

from real_agents.model import Conversation, Step
from real_agents.workspace import Workspace

INSTRUCTION = "Fix the failing test. Do not change the test itself."
CHANGED_INSTRUCTION = "Fix the failing test. Do not change the docs."

BUG, FIX = "    return price + discount", "    return price - discount"
FILES = {
    ".gitignore": "__pycache__/\n.pytest_cache/\n",
    "prices.py": f"def total(price, discount):\n{BUG}\n",
    "test_prices.py": (
        "from prices import total\n\n\ndef test_discount():\n    assert total(100, 15) == 85\n"
    ),
}
LOOK_AROUND = "pwd && ls -l && git status --short && git log --oneline"
RUN_TESTS = "python -m pytest"


def prepare(workspace: Workspace) -> None:
    """Make the directory a checkout of the broken project, always at the same commit."""
    for name, text in FILES.items():
        (workspace.directory / name).write_text(text)
    # The kernel stamps files with the real time. A listing should show this run's own date.
    workspace.run("touch", "--date=1 second ago", *FILES).check_returncode()
    when = "2025-03-04T10:00:00Z"
    git = ("env", f"GIT_AUTHOR_DATE={when}", f"GIT_COMMITTER_DATE={when}", "git")
    author = ("-c", "user.name=Dev", "-c", "user.email=dev@example.com")
    for arguments in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "Add prices")):
        workspace.run(*git, *author, *arguments).check_returncode()


def is_done(workspace: Workspace) -> bool:
    return workspace.run(*RUN_TESTS.split()).returncode == 0


def claude_code(conversation: Conversation) -> Step:
    if "Bash" not in conversation.tools:  # a side request, such as for the session's title
        return Step("Fix the failing test")
    directory = conversation.find(r"[Ww]orking directory: (.+)")
    path = f"{directory}/prices.py"
    tests = {"command": f"cd {directory} && {RUN_TESTS}", "description": "Run the tests"}
    edit = {"file_path": path, "old_string": BUG, "new_string": FIX}
    return [
        Step("I'll look around.", "Bash", {"command": LOOK_AROUND, "description": "Look around"}),
        Step("Now the tests.", "Bash", tests),
        Step("The total is wrong.", "Read", {"file_path": path}),
        Step("The discount is added.", "Edit", edit),
        Step("The tests again.", "Bash", tests),
        _final_answer(path, conversation),
    ][len(conversation.results)]


def codex(conversation: Conversation) -> Step:
    directory = conversation.find(r"<cwd>(.+?)</cwd>")
    path = f"{directory}/prices.py"
    patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{BUG}\n+{FIX}\n*** End Patch"

    def shell(text: str, command: str) -> Step:
        return Step(text, "exec_command", {"cmd": command, "workdir": directory})

    return [
        shell("I'll look around.", LOOK_AROUND),
        shell("Now the tests.", RUN_TESTS),
        shell("The total is wrong.", f"cat {path}"),
        shell("The discount is added.", f"apply_patch <<'EOF'\n{patch}\nEOF"),
        shell("The tests again.", RUN_TESTS),
        _final_answer(path, conversation),
    ][len(conversation.results)]


def _final_answer(path: str, conversation: Conversation) -> Step:
    if any("1 passed" in result for result in conversation.results):
        return Step(f"I fixed the sign in {path}, and the test passes.")
    return Step(f"I could not fix {path}.")
