"""Makes a recorded answer fit today's run, and refuses one that would act on the recorded checkout."""

from collections.abc import Iterator

from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.matching import Match
from tapdeck.wire.http import Request, Response
from tapdeck.wire.sameness import directories
from tapdeck.wire.sameness.parts import Part
from tapdeck.wire.sameness.requests import Link
from tapdeck.wire.sameness.rewriting import Rewriter, texts_of
from tapdeck.wire.sameness.skeleton import ValueKind


class UnboundDirectory(Exception):
    """An answer names a path under this recorded directory, and today's is not known."""


class AnswerAdapter:
    def __init__(self, index: RecordingIndex, *, beside_agent: bool) -> None:
        """`beside_agent` says that the agent runs in this process's own directories."""
        self._index, self._beside_agent = index, beside_agent and index.mode != "exact"
        self._seen: set[Link | Part] = set()
        self._named: set[str] = set()
        """The paths that today's agent has named itself, outside its copies of the answers."""
        normalizer = index.normalizer
        leaves_out = normalizer.masks or normalizer.ignored_by_user
        self._hides_text = bool(leaves_out) or index.mode in ("turns", "order")

    def adapt(self, match: Match, request: Request, response: Response) -> Response:
        bindings, recorded = match.bindings, match.entry.tape.surroundings
        own = dict(bindings.situation.own_moves)
        temporary = recorded.directories.get("temporary", "")
        if temporary != recorded.directories.get("working"):
            own.pop(temporary, None)  # anyone may use /tmp, whatever their own is
        moved = {old: new for old, new in own.items() if old != new}
        anything_bound = any(bindings.bound.maps) or bindings.directories or bindings.dates.days
        if not (anything_bound or moved or self._hides_text) or response.opaque:
            return response
        text = texts_of(response)
        if moved or bindings.directories:
            self._note_paths(request)
        # A directory that a request has shown to have moved does not stay for being named again.
        kept = [path for path in self._named if path not in bindings.directories and path in text]
        kept = [
            path
            for path in kept
            if any(_covers(old, path) for old in (*moved, *bindings.directories))
        ]
        for old in directories.named_in(text, [*own, *bindings.directories, *kept]):
            if old not in moved or old in (*bindings.directories, *kept):
                continue
            # A model may well write `/app` or `/root` without having been told of it.
            if directories.is_distinctive(old) or "~" in old or _names(match.entry.request(), old):
                if not (self._beside_agent or self._is_here(match)):
                    raise UnboundDirectory(old)
                bindings.directories = {**bindings.directories, old: moved[old]}
        if self._hides_text:
            known = dict.fromkeys([*own, *bindings.directories], "-")
            self._check_hidden_paths(directories.move(text, known), match, request)
        rewriter = Rewriter(bindings, text, kept)
        match.rewritten = rewriter.rewritten
        return rewriter.response(response)

    def _is_here(self, match: Match) -> bool:
        """Whether the agent has shown that it is in this process's working directory after all."""
        recorded, current = (
            match.entry.tape.surroundings.directories,
            self._index.current.directories,
        )
        bound = match.bindings.directories.get(recorded.get("working", ""))
        return bound is not None and bound == current.get("working")

    def _note_paths(self, request: Request) -> None:
        for part in self._unseen_parts(request):
            if part.role != "answer":
                values = part.values if part.scanner else self._index.scanner.scan(part.text).values
                self._named.update(values.get(ValueKind.PATH, ()))

    def _unseen_parts(self, request: Request) -> Iterator[Part]:
        read = self._index.reader.read(request)
        if read.envelope.part not in self._seen:
            self._seen.add(read.envelope.part)
            yield read.envelope.part
        for link in read.chain.links():
            if link in self._seen:
                return
            self._seen.add(link)
            yield from (part for part, _ in link.parts)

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


def _covers(directory: str, path: str) -> bool:
    return path == directory or directories.is_inside(path, directory)


def _names(request: Request, directory: str) -> bool:
    spellings = [text.encode(errors="replace") for text in directories.spellings(directory)]
    if not any(text in request.body for text in spellings):
        return False
    return directories.mentions(request.body.decode(errors="replace"), directory)
