"""Makes a recorded answer fit today's run, and refuses one that would act on the recorded checkout."""

from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.matching import Match
from tapdeck.wire.http import Request, Response
from tapdeck.wire.sameness import IGNORED, directories
from tapdeck.wire.sameness.rewriting import Rewriter, texts_of


class UnboundDirectory(Exception):
    """An answer names a path under this recorded directory, and today's is not known."""


class AnswerAdapter:
    def __init__(self, index: RecordingIndex, *, beside_agent: bool) -> None:
        """`beside_agent` says that the agent runs in this process's own directories."""
        self._index, self._beside_agent = index, beside_agent and index.mode != "exact"
        self._still_in_use: set[str] = set()
        """Recorded directories that today's agent has named itself."""
        normalizer = index.normalizer
        self._hides_text = bool(normalizer.masks or normalizer.ignored[len(IGNORED) :]) or (
            index.mode in ("turns", "order")
        )

    def adapt(self, match: Match, request: Request, response: Response) -> Response:
        bindings, moves = match.bindings, self._unbound_moves(match, request)
        anything_bound = any(bindings.bound.maps) or bindings.directories or bindings.days
        if not (anything_bound or moves or self._hides_text) or response.opaque:
            return response
        text = texts_of(response)
        for old, new in moves.items():
            if directories.mentions(self._unexplained(text, match), old):
                if new is None or not self._beside_agent:
                    raise UnboundDirectory(old)
                bindings.directories = {**bindings.directories, old: new}
        if self._hides_text:
            self._check_hidden_paths(self._unexplained(text, match), match, request)
        return Rewriter(bindings, text).response(response)

    def _unbound_moves(self, match: Match, request: Request) -> dict[str, str | None]:
        """Return the recorded directories that are not today's, and of which no request has told."""
        recorded, current = (
            match.entry.tape.surroundings.directories,
            self._index.current.directories,
        )
        moves: dict[str, str | None] = {}
        for role in ("working", "home"):
            old = recorded.get(role)
            if (
                not old
                or old == current.get(role)
                or old in (*match.bindings.directories, *self._still_in_use)
            ):
                continue
            if _names(request, old):
                self._still_in_use.add(old)
            else:
                moves.setdefault(old, current.get(role))
        return moves

    def _unexplained(self, text: str, match: Match) -> str:
        """Return the text without the directories that are bound, or that the agent still uses."""
        known = dict.fromkeys([*match.bindings.directories, *self._still_in_use], "-")
        own = self._index.current.directories.get("working")
        return directories.move(text, known | ({own: "-"} if own else {}))

    def _check_hidden_paths(self, text: str, match: Match, request: Request) -> None:
        """Stop at a path whose directory the recorded request named in text that was not compared.

        This is all that protects the checkout of a tape that does not say where it was recorded.
        """
        paths = set(filter(directories.is_workplace, directories.PATH.findall(text)))
        recorded = match.entry.request() if paths else request
        for path in paths:
            while path.count("/") > 1 and not _names(recorded, path):
                path = path.rpartition("/")[0]
            renamed = any(old in path for old in match.bindings.bound)
            if path.count("/") > 1 and not renamed and not _names(request, path):
                raise UnboundDirectory(path)


def _names(request: Request, directory: str) -> bool:
    spellings = [text.encode(errors="replace") for text in directories.spellings(directory)]
    if not any(text in request.body for text in spellings):
        return False
    return directories.mentions(request.body.decode(errors="replace"), directory)
