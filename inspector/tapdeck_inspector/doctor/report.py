"""What `tapdeck doctor` has found, as the terminal and `--json` both get it."""

from msgspec import Struct


class SetupProblem(Struct, frozen=True):
    code: str
    certain: bool
    """False if it depends on something that no file tells, such as which code the agent runs."""
    cause: str
    fix: str


class Report(Struct):
    problems: list[SetupProblem] = []
    setup: dict[str, str] = {}
    """One line each on the routes, the store, the CA and so on."""
    versions: dict[str, str] = {}
    variables: list[str] = []
    """The names of the variables that `run` would set."""
    files: list[str] = []
    """The files of the agent that were read."""
    unchecked: list[str] = []

    def add(self, code: str, cause: str, fix: str, *, certain: bool = False) -> None:
        if (problem := SetupProblem(code, certain, cause, fix)) not in self.problems:
            self.problems.append(problem)
