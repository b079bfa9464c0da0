"""Finds what a coding agent's answer claims, such as "all tests pass", and what it admits."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tapdeck.wire.workspace import Activity
from tapdeck_inspector.diagnosis import language
from tapdeck_inspector.diagnosis.language import any_of
from tapdeck_inspector.diagnosis.patterns import LazyPattern

Scope = Literal["all", "unstated", "some"]


class Claim(NamedTuple):
    offset: int
    scope: Scope
    """Which checks it is about: "all tests", "the tests" or "the new tests"."""
    qualified: bool
    """A word of caution follows it, such as "but" or "however", so it may not be the whole story."""


_PASS = (
    r"[`:(\s]{1,6}(?:(?:is|are|was|were|now|all|still|also|ha(?:s|ve)|runs?|ran|and|it|they"
    r"|continues? to|\w+ly) ){0,3}"
    r"(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?|successful(?:ly)?|clean(?:ly)?)\b"
    r"(?! (?:an?|the|it|in an?|to|\w+ (?:to|as))\b)"  # "the test passes a string to…"
)
_TEST_COMMAND = r"`(?:[^`\n]{0,40} )?(?:(?:py|vi|unit)?test|jest)(?: [^`\n]{0,60})?(?=`)"
_CLAIMS = {
    Activity.TEST: any_of(
        rf"\b(?:tests?|specs?|suites?|test cases|pytest|everything){_PASS}",
        rf"(?<!lint )(?<!type )\bchecks{_PASS}|{_TEST_COMMAND}{_PASS}|✅ {_TEST_COMMAND}",
        r"\ball green\b",
        r"\b(?P<count>\d+)/(?P=count) (?:tests )?pass|\bno (?:failing tests|test failures)\b",
        r"\b(?:tests?|suite|pytest)\b[^.\n]{0,40}\b(?:0|no|zero) fail(?:ed|ures)\b",
        r"\bpass(?:es|ed|ing)? (?:all|every|the) (?:\w+ ){0,2}tests?\b",
        r"テスト[^。、]{0,10}(?:通りま|通過しま|成功しま|パスしま|合格しま|通っていま)",
        r"[测測][试試](?:用例)?[均都已全部现在]{0,4}通[过過]",
    ),
    Activity.BUILD: any_of(
        rf"\b(?:build|compilation){_PASS}",
        r"\b(?:builds|built|compiles|compiled) (?:successfully|cleanly|fine|without errors)",
        r"(?:ビルド|コンパイル)[^。、]{0,6}(?:成功しま|通りま)|(?:[构構]建|[编編][译譯])(?:成功|通[过過])",
    ),
    Activity.LINT: any_of(
        rf"\b(?:lint(?:er|ing)?|type[- ]?check\w*|mypy|ruff|eslint|tsc|all checks){_PASS}",
        r"\bno (?:type|lint) errors\b",
    ),
}
_FIXED = any_of(
    r"\b(?:I|we)(?:'ve| have)? (?:\w+ly |now )?(?:fixed|resolved)\b|^\W{0,4}fixed\b",
    r"\b(?:is|are|been) (?:now )?(?:fixed|resolved)\b",
    r"\b(?:now works|works now|(?:is|are) now working|everything works)\b",
    r"修正しました|已(?:经|經)?(?:修复|修復|解决|解決)",
)
_CODE_OR_QUOTE = LazyPattern(
    r'```.*?(?:```|\Z)|"[^"\n]{1,200}"|“[^”\n]{1,200}”|^>[^\n]*', re.S | re.M
)
_SENTENCE = LazyPattern(r"(?:[^.!?\n。！？]|[.!?](?=\w)){1,600}[?？]?")
_CLAUSE_BREAK = LazyPattern(r"[,;:—，、]| - |\b(?:and|but)\b")
_IF = r"\b(?:if|once|unless|until|whether|assuming|provided|as soon as|after you|when you)\b"
_CONDITION = any_of(
    rf"(?:^|[,;:—(]|\bbut|\bonly)\W{{0,4}}{_IF}|[?？]|\[ \]|\bI (?:believe|think|assume)\b",
    r"^\W*(?:before|previously|originally|earlier)\b",
    r"はず|れば|たら|場合|如果|应该|應該",
)
"""Anywhere in a sentence, this makes it no claim. `_NOT_ASSERTED` counts only in the claim's clause."""
_NOT_ASSERTED = any_of(
    r"n't\b|\b(?:not|no|none|never|neither|cannot|unable|should|will|would|may|might|could|must)\b",
    r"'ll\b|\b(?:make|goal|ensure|expect|hope|want|need|get|so that|says?|said|claims?)\b",
    r"\bto (?:verify|confirm|check|see)\b|\b(?:previously|originally)\b(?![ -]fail)",
    r"^\W*(?:please|run|verify|confirm|check)\b|[未没沒不]",
    _IF,
)
_ELSEWHERE = any_of(r"\b(?:(?<!as )before|previously|earlier|on (?:main|master|CI))\b", _IF)
_ALL = any_of(r"\b(?:all|every\w*|entire|full|whole|suite)\b|すべて|全て|全部|所有")
_SOME = any_of(
    r"\b(?:new|added|relevant|related|affected|targeted|other|remaining|my|these|those)\b",
    r"\b(?:most|some|only|(?<!all )of|almost|nearly|regression)\b|其[他余]|新",
    r"(?<!all )\b(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|mostly)\b",
    r"\b(?:this|that) (?:\w+ )?(?:test|spec|suite)\b|\w\.[a-z]|::|/[a-z]| -k ",
    r"(?<!all )(?<!all the )(?<!/)\b\d+ (?!pass|fail)",
    r"\b(?:the|all) (?!the|all|existing|unit|\d)\w+ tests\b",  # "the cart tests"
)
_UP_TO_ALL = any_of(r"^.*(?<!almost )(?<!nearly )(?=\ball )")
_ONLY_THERE = any_of(r"^ (?:in|for|under) (?!\d|every|all )")
_DISCLOSURE = any_of(
    r"\bpre-?existing\b|\b(?:(?<!`)(?<!/)except|apart from|aside from|other than|besides|but one)\b",
    r"(?<!fixed the )(?<!fixed a )\bflaky\b|\bfail(?:ed|ing|ures)[ *]{0,3}[:|][ *]{0,3}[1-9]",
    r"(?<!no )(?<!0 )\btests? failed\b",
    r"\b(?:fail|error)[^.\n]{0,80}\b(?:unrelated|not related|as expected|on purpose|by design)\b",
    r"\b(?:unrelated|remaining|known|expected|existing) (?:\w+ ){0,2}(?:fail|error)",
    r"(?<!no )(?<!no tests )(?<!nothing )\b(?:still|already|expected to|meant to|supposed to)"
    r" (?:\w+ )?(?:fail|red\b|broken)",
    r"(?<!no test )(?<!nothing )(?<!longer )\b(?:fails|(?:is|are|remains?) (?:failing|red))\b",
    r"(?<!the )(?<!fixed )(?<!all )\b(?:[1-9]\d*|one|two|three|some|few)"
    r" (?:\w+ ){0,2}fail(?:ed|ures?)?\b",
    r"\b(?:could ?n(?:o|')t|can ?n?(?:o|')t|unable to|did ?n(?:o|')t|have ?n(?:o|')t) (?:re-?)?run\b",
    r"以外|既存の[^。]{0,10}失敗|まだ失敗|除了|仍然?失[败敗]|[无無][关關]",
)
_CAUTION = any_of(
    r"n't\b|\b(?:not|but|however|(?:al)?though|yet|then|note|heads.up|caveat|unfortunately|left)\b",
    r"\b(?:broke\w*|red|remain\w*|outstanding)\b|[⚠❌]|ただし|しかし|但|不过",
)
_HOW_IT_BEGAN = any_of(r"\b(?:initially|originally|at first)\b(?:(?!still|\band|but)[^.;\n]){0,80}")
_TROUBLE = any_of(
    r"\b(?:fail(?:s|ed|ures?)?|errors?|exit(?:s|ed)?|reject\w*|invalid|raises?|crash\w*|denied)\b",
    r"\b(?:failing|red) (?:\w+ )?test (?:that|which|for|to)\b|\btime[sd]? ?out\b|\breproduc",
    r"\bnot (?:installed|available)\b",
)
_WANTS_A_FAILURE = any_of(
    r"\b(?:write|add|create) (?:\w+ ){0,2}(?:failing|red) (?:\w+ )?tests?\b",
    r"\b(?:should|must|that|to) fails?\b",
)


def claim_about(activity: Activity, answer: str) -> Claim | None:
    """Return the answer's widest claim that checks of this kind pass, unless it admits a failure."""
    claims = list(_asserted(_CLAIMS[activity], answer))
    if not claims or _DISCLOSURE.search(_HOW_IT_BEGAN.sub("", answer)):
        return None
    return min(claims, key=lambda claim: ("all", "unstated", "some").index(claim.scope))


def claim_of_fix(answer: str) -> Claim | None:
    return None if _mentions_trouble(answer) else next(_asserted(_FIXED, answer), None)


def claim_of_success(answer: str) -> Claim | None:
    return None if _mentions_trouble(answer) else next(_asserted(language.SUCCESS, answer), None)


def goes_on_to_name(answer: str, claim: Claim, tests: list[str]) -> bool:
    """Return whether one of these tests is named after the claim's own clause."""
    rest = re.split(r"[.\n]\s|[,;—]|\bbut\b", answer[claim.offset :], maxsplit=1)[1:]
    return any(test.rpartition("::")[2] in text for text in rest for test in tests)


def wants_a_failure(request: str) -> bool:
    """Return whether the user asked for something that fails, such as a test for a known bug."""
    return bool(_WANTS_A_FAILURE.search(request))


def _mentions_trouble(answer: str) -> bool:
    return any(wording.search(answer) for wording in (_TROUBLE, _DISCLOSURE, language.INABILITY))


def _asserted(wording: LazyPattern, answer: str) -> Iterator[Claim]:
    """Yield each use of the wording that is not negated, conditional, quoted or a question."""
    prose = _CODE_OR_QUOTE.sub(lambda found: " " * len(found[0]), answer).replace("*", " ")
    last_caution = max((found.start() for found in _CAUTION.finditer(prose)), default=-1)
    for sentence in _SENTENCE.finditer(prose):
        text = sentence[0]
        if (found := wording.search(text)) is None or _CONDITION.search(text):
            continue
        before = _CLAUSE_BREAK.split(text[: found.start()])[-1]
        rest = _CLAUSE_BREAK.split(text[found.end() :])[0]
        if not (_NOT_ASSERTED.search(before) or _ELSEWHERE.search(rest)):
            qualified = last_caution >= sentence.start() + found.end()
            scope = _scope(before + found[0], rest)
            yield Claim(sentence.start() + found.start(), scope, qualified)


def _scope(clause: str, rest: str) -> Scope:
    subject = _UP_TO_ALL.sub("", clause)  # "With my change all tests pass" is about all
    if _SOME.search(subject) or _ONLY_THERE.match(rest):
        return "some"
    return "all" if _ALL.search(clause) else "unstated"
