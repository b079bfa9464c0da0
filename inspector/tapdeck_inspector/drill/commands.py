"""The command lines that a report shows, with no credential left in them."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from tapdeck.sources.tape.misses import NEVER_LIVE
from tapdeck.wire.http import Request
from tapdeck.wire.redaction import (
    PLACEHOLDER,
    Patterns,
    Redactor,
    credentials_in_command,
    is_secret,
)
from tapdeck_inspector.diagnosis.origins import is_random
from tapdeck_inspector.drill.planning import PlannedCell

_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=([^\s&]+)")

_LOGIN_FLAGS = ("-u", "--user", "-U", "--proxy-user")
_LOGIN = re.compile(r"([\w.@+-]*):(?!\d{1,5}\Z|//).+")
"""curl's `name:password`, but neither Docker's `1000:1000` nor a URL."""


class Secrets:
    """Redacts a command and what it prints: the keys in its environment, arguments and calls."""

    def __init__(
        self, environ: Mapping[str, str], patterns: Patterns, command: Sequence[str] = ()
    ) -> None:
        self._known = {value for name, value in environ.items() if is_secret(name)}
        self._known.update(credentials_in_command(command))
        self._patterns = patterns
        self._redactor = Redactor(self._known, patterns)

    def learn(self, request: Request) -> None:
        if not self._known.issuperset(secrets := Redactor.of(request).secrets):
            self._known.update(secrets)
            self._redactor = Redactor(self._known, self._patterns)

    def text(self, text: str) -> str:
        return self._redactor.text(text)

    def line(self, line: str) -> str:
        """Redact a line for the shell, and leave its quoting and spacing as they are."""
        pieces = re.split(r"([\s'\"]+)", line)
        pieces[::2] = self.words(pieces[::2])
        return "".join(pieces)

    def words(self, words: Sequence[str]) -> list[str]:
        return list(self._words(words))

    def _words(self, words: Sequence[str]) -> Iterator[str]:
        for flag, word in zip(["", *words], words, strict=False):
            if _takes_a_secret(flag) and not word.startswith("--"):
                yield PLACEHOLDER
            elif flag in _LOGIN_FLAGS and (login := _LOGIN.fullmatch(word)):
                yield f"{login[1]}:{PLACEHOLDER}"
            else:
                yield self._redactor.url(_ASSIGNMENT.sub(_unless_secret, word))


def _takes_a_secret(flag: str) -> bool:
    """Return whether the word after this flag is a secret. A switch like `--no-auth` has no value."""
    has_value = flag.startswith("-") and not flag.startswith("--no-") and "=" not in flag
    return has_value and is_secret(flag)


def _unless_secret(pair: re.Match[str]) -> str:
    return f"{pair[1]}={PLACEHOLDER}" if is_secret(pair[1]) else pair[0]


class ReproduceOptions(Struct, frozen=True):
    """The parts of a command line that reproduces a cell."""

    store: tuple[str, ...]
    """The options that find the tape."""
    options: tuple[str, ...]
    """The options that configure the proxy."""
    patience: tuple[str, ...]
    input: str | None
    seed: int
    command: tuple[str, ...]
    """Redacted, as the options are."""
    isolate: bool = False
    reset: str | None = None
    verify: str | None = None

    @property
    def _state_options(self) -> list[str]:
        """The options that set up and check what a run works on. Only a drill has them."""
        words = ["--isolate"] if self.isolate else []
        words += ("--reset", self.reset) if self.reset else ()
        words += ("--verify", self.verify) if self.verify else ()
        return words

    def without_shell_commands(self, line: str) -> str:
        """Return one of these command lines without the text of `--reset` and `--verify`."""
        for flag, text in (("--reset", self.reset), ("--verify", self.verify)):
            if text:
                line = line.replace(shlex.join([flag, text]), f"{flag} …", 1)
        return line

    def drill_options(self, fault: str, call: int | None) -> list[str]:
        calls = ("--calls", str(call)) if call else ()
        words = ["--fault", fault, *calls, *self._seed(fault), *self.options, *self.patience]
        return words + self._state_options

    def line(self, planned: PlannedCell, *, plain: bool) -> str:
        """Return a `tapdeck run` line if `plain`, and otherwise a drill of this one cell.

        `run` shows the agent's own output, but it cannot answer an unrecorded request, stop an
        agent that hangs, or keep it away from the user's files.
        """
        plain = plain and not self._state_options
        if plain:
            words = ["run", *self.store, *NEVER_LIVE, "--fault", planned.rule.text]
            words += (*self._seed(planned.rule.text), *self.options)
        else:
            words = ["drill", *self.store, *self.drill_options(planned.fault.text, planned.call)]
            words += ("--input", self.input) if self.input else ()
        file = self.input if plain and self.input != "-" else None
        piped = f" < {shlex.quote(file)}" if file else ""
        return shlex.join(["tapdeck", *words, "--", *self.command]) + piped

    def _seed(self, rule: str) -> tuple[str, ...]:
        return ("--seed", str(self.seed)) if is_random(rule) else ()
