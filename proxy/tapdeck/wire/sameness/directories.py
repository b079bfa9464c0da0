"""Finds paths in text, and says when two of them name the same place in different checkouts."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote

from tapdeck.wire.sameness.ids import are_random
from tapdeck.wire.texts.edits import Span, apply

_WORK_ROOTS = (
    "home|Users|root|tmp|private|var/folders|var/tmp|work|workdir|workspaces?|app|builds?|mnt|srv|opt"
    "|runner|github"
)
_WORKPLACE = re.compile(rf"/(?:{_WORK_ROOTS})(?:/|$)")
"""Where people and CI systems keep checkouts, homes and temporary files."""
_TEMPORARY_ROOT = re.compile(r"(?:/private)?/(?:var/)?(?:tmp|folders)/")
_LAST_SUFFIX = re.compile(r"\.(?=\w{1,5}$)")
_START = r"(?:(?<![\w./~<*)\x00-\x08\x0e-\x1f-])|(?<=file://))"
AFTER_AN_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4})"
"""In a tool's arguments, which are JSON text, a line break or `年` may still be an escape."""
_LETTERS = r"\wÀ-ÖØ-öø-ɏЀ-ӿ"
"""Chinese and Japanese text follows a path with no space, so their letters end one."""
_END = rf"(?![{_LETTERS}-]|\.\w)"
_USER_NAME = r"(?:(?<=/home/)|(?<=/Users/))[^\x00-\x7f]{1,16}(?=/)"
_STEP = rf"/(?:{_USER_NAME}|[{_LETTERS}.@+%~-]*[{_LETTERS}@+%~-])"
PATH = re.compile(rf"{_START}(?:{_STEP})+", re.ASCII)
PATH_LIST = "`, `"
"""What stands between the paths of a list, as Codex writes its writable roots."""
_SLUG = rf"(?<![\w-])-(?:{_WORK_ROOTS.replace('/', '-')})-[\w.-]*\w"
_LABELLED = re.compile(
    r"(?i:(?:work(?:ing)?|current|home|project|repo(?:sitory)?|root(?! root)|te?mp(?:orary)?)[ _]?"
    r"(?:dir(?:ector(?:y|ies))?|folder|root)|cwd|pwd|workspace|checkout|home|project|repo(?:sitory)?"
    rf"|(?:you are|you're|work|working|running) in)(?: is)?(?: at)?"
    rf"[\s\\\"'`:=>]{{1,6}}({PATH.pattern})",
    re.ASCII,
)
_SHARED_ROOTS = re.compile(r"/(?:home|Users|work|workdir|workspaces?|builds?)")
"""Each directory in one of these belongs to a user or a job."""


def _escaped(path: str) -> str:
    return path.replace("\\", "\\\\")


def shell_escaped(path: str) -> str:
    return re.sub(r"""[ !"#$&'()*;<>?`|]""", r"\\\g<0>", path)


_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda path: quote(path.replace("\\", "/"), safe="/:"),  # in a file:// URL
    lambda path: quote(path, safe=""),  # in a URL's query
    lambda path: json.dumps(path)[1:-1],
    lambda path: path.replace("/", "\\/"),
    lambda path: path.replace("/", "\\\\/"),
    shell_escaped,
    lambda path: _escaped(shell_escaped(path)),
    lambda path: _escaped(_escaped(shell_escaped(path))),
    lambda path: _escaped(_escaped(path)),  # in JSON inside JSON
)
_SLUGS: tuple[Callable[[str], str], ...] = (
    lambda path: re.sub(r"[^A-Za-z0-9]", "-", path),
    lambda path: re.sub(r"[/_]", "-", path),
    lambda path: path.replace("/", "-"),
)


def spellings(old: str, new: str = "") -> dict[str, str]:
    """Map each way of writing a directory to the same way of writing another."""
    slugs = _SLUGS if is_distinctive(old) else ()
    plain_first = (str, _escaped, *_SPELLINGS, *slugs)  # where two spellings of `old` are one
    return {spell(old): spell(new) for spell in reversed(plain_first)}


def is_distinctive(spelling: str) -> bool:
    """`/home/ann` means itself wherever it stands, but `/app` may be a part of any URL."""
    return len(re.findall(r"[/\\-]+[^/\\-]", spelling)) > 1


def _any_of(texts: Iterable[str]) -> str:
    """Return a pattern for these spellings of directories, the longest first."""
    ordered = sorted(set(texts), key=len, reverse=True)
    choices = [("" if is_distinctive(text) else _START) + re.escape(text) for text in ordered]
    return f"(?:{'|'.join(choices) or '(?!)'}){_END}"


def path_pattern(known: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for any path. Only a known directory can have spaces or a drive letter."""
    known = list(known)
    first = re.escape("".join({"/", "-", *(text[0] for text in known)}))
    path = f"(?:{_any_of(known)}(?:{_STEP})*|{PATH.pattern})"
    return re.compile(f"(?=[{first}])(?:{path}(?:{PATH_LIST}{path})*|{_SLUG})", re.ASCII)


@lru_cache(maxsize=256)
def _mover(pairs: tuple[tuple[str, str], ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    table = {old: new for pair in pairs for old, new in spellings(*pair).items()}
    pattern = _any_of(table).replace(_START, rf"(?:{_START}|{AFTER_AN_ESCAPE})")
    return re.compile(pattern, re.ASCII), table


@lru_cache(maxsize=16384)
def _last_word(directory: str) -> str:
    """Return the last run of letters and digits, which every spelling of the directory has."""
    return str(["", *re.findall("[A-Za-z0-9]+", directory)][-1])


def moved_in(text: str, moves: Mapping[str, str]) -> Iterator[Span]:
    """Yield the span of each old directory in the text, and the new one in the same spelling."""
    # An agent may make a directory on every turn, and a pattern for them all is slow to compile.
    if possible := tuple(pair for pair in moves.items() if _last_word(pair[0]) in text):
        pattern, table = _mover(possible)
        for found in pattern.finditer(text):
            new = table[found[0]]
            if found[0] in moves and text.endswith("file://", 0, found.start()):
                new = quote(moves[found[0]], safe="/:")
            yield found.start(), found.end(), new


def move(text: str, moves: Mapping[str, str]) -> str:
    return apply(text, list(moved_in(text, moves)))


def named_in(text: str, candidates: Iterable[str]) -> set[str]:
    """Return the directories that the text names. Of two that start a path, the longer counts."""
    same = {path: path for path in candidates if _last_word(path) in text}
    owners = {spelling: path for path in same for spelling in spellings(path)}
    return {owners[text[start:end]] for start, end, _ in moved_in(text, same)}


def mentions(text: str, directory: str) -> bool:
    return any(moved_in(text, {directory: ""}))


def labelled_in(text: str) -> frozenset[str]:
    """Return the paths that the text calls a directory, as in `Working directory: /srv/shop`."""
    return frozenset(_LABELLED.findall(text))


def is_workplace(path: str) -> bool:
    return _WORKPLACE.match(path) is not None


def is_shared(path: str) -> bool:
    """Whether it is a directory such as `/tmp` or `/home`, which holds many checkouts."""
    return bool(_SHARED_ROOTS.fullmatch(path) or _TEMPORARY_ROOT.fullmatch(f"{path}/"))


def is_inside(path: str, directory: str) -> bool:
    return path.startswith(directory + "/")


def prefix_pairs(old: str, new: str, alike: Callable[[str, str], bool]) -> list[tuple[str, str]]:
    """Return both paths, and both without each step that they end with alike. The shortest is last."""
    pairs = [(old, new)]
    while True:
        (old, _, one), (new, _, other) = old.rpartition("/"), new.rpartition("/")
        if not (old and new and alike(one, other)):
            return pairs
        pairs.append((old, new))


def are_temporary_twins(old: str, new: str) -> bool:
    """Whether both are temporary names that differ only in a random end, as `mkdtemp` makes them."""
    if not (_TEMPORARY_ROOT.match(old) and _TEMPORARY_ROOT.match(new)):
        return False
    (old, _, suffix), (new, _, other_suffix) = (
        _LAST_SUFFIX.sub("\0", p).partition("\0") for p in (old, new)
    )
    return old[:-8] == new[:-8] and suffix == other_suffix and are_random(old[-8:], new[-8:])


def could_be_checkouts(old: str, new: str, *, whole: bool) -> bool:
    """Judge two prefixes of which nothing is known but their text. `whole` means that no step follows.

    `/home/ann/shop/app.py` and `/builds/42/app.py` are one file in two places. But
    `/home/ann/prod/db.sql` and `/home/ann/staging/db.sql` are two files.
    """
    if not (is_workplace(old) and is_workplace(new)):
        return False
    (old_parent, _, old_name), (new_parent, _, new_name) = old.rpartition("/"), new.rpartition("/")
    if whole:
        return old_parent != new_parent and "." not in old_name[1:] + new_name[1:]
    if old_parent != new_parent or not old_parent:
        return True
    is_copy = old_name in new_name or new_name in old_name
    return is_copy or bool(_TEMPORARY_ROOT.match(old) or _SHARED_ROOTS.fullmatch(old_parent))
