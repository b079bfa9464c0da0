"""How the mock model compares texts: by the words that they have in common."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z\u3040-\u9fff]+|\d+")
_CJK_PAIR = re.compile(r"(?=([\u3040-\u9fff]{2}))")  # these scripts put no space between words
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|(?<!s)s)$")
_FILLER = frozenset(
    """a about agent all also am an and any are as at be but by call can could did do does for from
    get give given had handle handoff has have he hello her hi his how i if in into is it its just
    let like m me much my need no not now of on one or our please request s she should so some t
    tell than thank thanks that the their them then there these they this to tool transfer up us
    use want was we were what when where which who why will with would you your""".split()  # noqa: SIM905
)


def words(text: str) -> list[str]:
    """Return the words that carry meaning, in order. snake_case and camelCase are taken apart."""
    found = [word.lower() for word in _WORD.findall(text)]
    return [word for word in found if word not in _FILLER] + _CJK_PAIR.findall(text)


def stems(text: str) -> set[str]:
    """Return the words without their endings, so that `refunded` equals `refunds`."""
    return {_ENDING.sub("", word) for word in words(text)}
