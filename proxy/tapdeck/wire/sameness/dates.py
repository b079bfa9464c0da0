"""Finds dates and times in text, says whether two of them moved with the clock, and respells one.

A date counts as "today" if it is within a day of its run's clock, since an agent need not share
tapdeck's time zone. Any other date may move only by as many days as today's did.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple

DAY = 86_400
_SLACK = 600
"""Seconds by which a reading of the clock may lie outside its run."""

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_JAPANESE_DAYS, _CHINESE_DAYS = "月火水木金土日", "一二三四五六日"
_REIWA = 2018
"""The year before the first of Japan's present era."""


def _spellings(names: tuple[str, ...], *more: str) -> str:
    words = dict.fromkeys([*names, *more, *(name[:3] for name in names)])
    return "|".join([*words, *map(str.upper, words), *map(str.lower, names)])


# Most attempts start at a digit, which the look-aheads turn away at once.
_MONTH = rf"(?=\D)(?P<month>{_spellings(_MONTHS, 'Sept')})\.?"
_WEEKDAY = _spellings(_WEEKDAYS, "Tues", "Thurs")
_CJK_WEEKDAY = f"[{_JAPANESE_DAYS}]曜日?|(?:星期|[周週]|[礼禮]拜)[{_CHINESE_DAYS}天]"
_BEFORE = rf"(?:(?=\D)(?P<weekday>(?:{_WEEKDAY})\b|{_CJK_WEEKDAY})\.?[,，、]? ?[(（]?)?"
_AFTER = (
    rf"(?:[,，、]? ?[(（]?(?P<weekday2>(?:{_WEEKDAY})\b|(?:{_CJK_WEEKDAY})(?![日到至〜~-])"
    rf"|[{_JAPANESE_DAYS}](?=[)）])))?"
)
_YEAR, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<day>[0-3]?\d)(?P<ordinal>st|nd|rd|th)?"
_TIME = (
    r"(?P<afternoon>午[前後]|[上下]午)?(?P<hour>[0-2]?\d)(?::|[時时点](?=\d\d?分))(?P<minute>[0-5]?\d)分?"
    r"(?:(?::|(?<=分))(?P<second>[0-6]?\d)(?:[.,]\d{1,9})?秒?)?(?:[ \u202f]?(?P<half>[AaPp])\.?[Mm]\b)?"
    r"(?:Z| (?:UTC|[A-Z]{1,3}T)\b)?(?P<zone> ?[+-][01]\d:?[0-5]\d)?"
)
_AT = rf"(?:[)）]?(?:[T:]|,? (?:at |- )?|){_TIME}(?: \((?P<weekday3>{_WEEKDAY}))?)?"
_ISO = rf"{_YEAR}[-/._](?P<month>[01]?\d)[-/._](?P<day>[0-3]?\d)(?!\d)"
_FORMS = (
    rf"{_BEFORE}{_MONTH} {{1,2}}{_DAY} {_TIME} {_YEAR}",  # as `date` and `ctime` write it
    rf"{_ISO}[T_-](?P<hour>[0-2]\d)-?(?P<minute>[0-5]\d)-?(?P<second>[0-5]\d)Z?",  # in a file's name
    rf"{_BEFORE}{_ISO}{_AFTER}{_AT}",
    rf"{_BEFORE}{_YEAR}[/-]{_MONTH}[/-]{_DAY}(?![\d:]){_AT}",
    rf"{_YEAR} {_MONTH} {_DAY}(?![\d:]| +\d|, \d)",  # but in `ls -l`, a size and a time surround it
    rf"{_MONTH}[/-]{_DAY}[/-]{_YEAR}",
    rf"(?P<day>[0-3]\d){_MONTH}{_YEAR}",
    rf"{_YEAR}, (?P<month>1?\d), (?P<day>[1-3]?\d)"  # as Python's `repr` writes it
    r"(?:, (?P<hour>[12]?\d), (?P<minute>[1-5]?\d)(?:, (?P<second>[1-5]?\d)(?:, \d{1,6})?)?)?",
    rf"{_BEFORE}(?P<month>[0-3]?\d)[-/.](?P<day>[0-3]?\d)[-/.]{_YEAR}(?!\d){_AT}",
    rf"{_BEFORE}(?P<month>[0-3]?\d)/(?P<day>[0-3]?\d)/(?P<year>\d\d)(?!\d){_AT}",
    # In `12 Dec 25 10:30`, from `ls -l`, the 12 is a size.
    rf"{_BEFORE}(?:the )?{_DAY}(?: of|\.(?= \w+ \d{{4}}))?[ /-]{_MONTH}"
    r"(?! {1,2}\d\d? {1,2}(?:\d\d?:|\d{4}))"
    rf"(?:,?[ /-](?P<year>(?:19|20)?\d\d(?!:\d\d(?!:\d\d:))))?(?![A-Za-z\d]){_AT}",
    rf"{_BEFORE}{_MONTH} {{1,2}}{_DAY}(?:,? {_YEAR})?(?![\d:]){_AFTER}{_AT}",
    rf"{_BEFORE}(?:(?:{_YEAR}|令和(?P<era>\d\d?)) ?年 ?)?(?P<month>[01]?\d) ?月 ?(?P<day>[0-3]?\d)"
    rf" ?[日号]{_AFTER}{_AT}",
    rf"{_YEAR}(?P<month>[01]\d)(?P<day>[0-3]\d)"
    r"(?:[T_-]?(?P<hour>[0-2]\d)(?P<minute>[0-5]\d)(?P<second>[0-5]\d)Z?)?",
    r"(?P<epoch>[12]\d{9})(?:\d{3}|\.\d{1,9})?",
    r"(?P<epoch>1[789]\d{8})(?:\d{3}){2,3}",  # in microseconds or nanoseconds
    rf"{_MONTH},? {_YEAR}",
    rf"{_YEAR}年(?P<month>[01]?\d)月",
    rf"{_YEAR}-(?P<month>[01]\d)(?!-)",
    rf"(?<!\w:){_TIME}",
    r"(?P<hour>1?\d) ?(?P<half>[AaPp])[Mm]",
    rf"(?P<weekday>{'|'.join(_WEEKDAYS)}|{_CJK_WEEKDAY})",
    rf"(?<![.,$-]){_YEAR}(?![.,-]\d)",
)
_FIRST = "|".join(
    {name[:3] for word in _MONTHS + _WEEKDAYS for name in (word, word.upper(), word.lower())}
)
_FIRST_CJK = _JAPANESE_DAYS + "令午上下星周週礼禮"


# Compiling these takes a tenth of a second, which a command that meets no date should not pay.
@cache
def date_pattern() -> re.Pattern[str]:
    """Return the pattern that finds a date or a time in any of its forms."""
    return re.compile(
        # The look-ahead spares trying every form at every word.
        rf"(?<![A-Za-z\d])(?<!\d:)(?=\d|{_FIRST}|the \d|[{_FIRST_CJK}])(?:"
        + re.sub(r"\(\?P<\w+>", "(?:", "|".join(_FORMS))
        + r")(?![A-Za-z\d])",
        re.ASCII,
    )


@cache
def _parser(form: str) -> re.Pattern[str]:
    return re.compile(form + r"[)）]?", re.ASCII)


class Clock(NamedTuple):
    """When a run began and when it made a call, in seconds since the epoch, and its time zone."""

    since: float
    at: float
    utc_offset: int

    def days(self) -> tuple[date, date]:
        """Return the day of the call, in local time and in UTC."""
        return _day_of(self.at + self.utc_offset), _day_of(self.at)

    def is_near(self, day: date) -> bool:
        return any(abs((day - own).days) <= 1 for own in self.days())

    def shows(self, moment: "_Moment") -> bool:
        """Whether the run's clock showed this time of day at some point."""
        start = max(self.since, self.at - DAY / 4) - _SLACK
        offsets = (0, self.utc_offset) if moment.zone is None else (moment.zone,)
        seconds = moment.seconds or 0
        if moment.is_hour:
            start -= start % 3600 + 1800
        return any(
            (seconds - offset - start) % DAY <= self.at + _SLACK - start for offset in offsets
        )


class _Moment(NamedTuple):
    day: date | None
    seconds: int | None
    """The time of day."""
    zone: int | None = None
    is_hour: bool = False
    """It has no minutes, as in `10 AM`."""

    @property
    def is_round(self) -> bool:
        """It looks like an appointment, and not like a reading of a clock."""
        return (self.seconds or 0) % 300 == 0


class Move(NamedTuple):
    """How a date in a recorded request differs from its partner in today's."""

    old: date | None = None
    new: date | None = None
    timed: bool = False
    """Both are readings of a clock, so they say what day it is but need not move like the rest."""
    near: bool = False
    """Each is within a day of its own run's clock."""
    time_differs: bool = False

    @property
    def days(self) -> int:
        return (self.new - self.old).days if self.old and self.new else 0

    @property
    def is_shift(self) -> bool:
        """It is a date and no reading of a clock, so it must move as the conversation's others do."""
        return bool(self.old) and not self.timed and bool(self.days or not self.time_differs)


def moves(old: str, new: str, then: Clock, now: Clock) -> Iterator[Move]:
    """Yield each way in which the passing of time could explain a pair. `01/02/2027` has two."""
    before, after = _parse(old), _parse(new)
    if before is None or after is None:
        return
    if "epoch" in before and "epoch" in after:
        if max(abs(int(before["epoch"]) - then.at), abs(int(after["epoch"]) - now.at)) <= DAY:
            yield Move(timed=True)
    elif not {"day", "hour"} & before.keys():
        if before.keys() == after.keys() and _describes(before, then) and _describes(after, now):
            yield Move()
    else:
        for pair in zip(_readings(before, then.at), _readings(after, now.at), strict=False):
            if pair[0] and pair[1] and (move := _move(pair[0], pair[1], then, now)):
                yield move


def _move(old: _Moment, new: _Moment, then: Clock, now: Clock) -> Move | None:
    if (old.day is None, old.seconds is None) != (new.day is None, new.seconds is None):
        return None
    on_the_clock = old.seconds is not None and then.shows(old) and now.shows(new)
    if old.day is None or new.day is None:
        return Move(timed=True) if on_the_clock else None
    near = then.is_near(old.day) and now.is_near(new.day)
    if near and on_the_clock:
        return Move(old.day, new.day, timed=True, near=True)
    differs = (old.seconds, old.zone) != (new.seconds, new.zone)
    if not differs or on_the_clock or (near and not (old.is_round and new.is_round)):
        return Move(old.day, new.day, near=near, time_differs=differs and near)
    return None


def _describes(fields: Mapping[str, str], clock: Clock) -> bool:
    """Whether a weekday, a month or a year that stands alone is that of the clock."""
    return any(
        _weekday(fields) in (None, day.weekday())
        and ("month" not in fields or _month(fields["month"]) == day.month)
        and int(fields.get("year", day.year)) == day.year
        for day in clock.days()
    )


def respell(text: str, days: Mapping[date, date], recorded_at: float) -> str:
    """Return a date with its new day, in the same spelling: `Fri, Dec 25` becomes `Mon, Jan 4`."""
    match, fields = _match(text), _parse(text)
    if match is None or fields is None or "day" not in fields:
        return text
    for swapped, moment in enumerate(_readings(fields, recorded_at)):
        if moment and moment.day and (new := days.get(moment.day)):
            for name in sorted(fields, key=match.start, reverse=True):
                role = {"month": "day", "day": "month"}.get(name, name) if swapped else name
                spelled = _spell(role, fields[name], new, _is_padded(text, fields))
                text = text[: match.start(name)] + spelled + text[match.end(name) :]
            break
    return text


def _is_padded(text: str, fields: Mapping[str, str]) -> bool:
    numbers = [fields[name] for name in ("month", "day") if fields[name].isdigit()]
    if any(number.startswith("0") for number in numbers):
        return True
    return [len(number) for number in numbers] == [2, 2] and not re.search(r"月|^\d+, ", text)


def _spell(role: str, old: str, new: date, padded: bool) -> str:
    if role.startswith("weekday"):
        if old.isascii():
            return _like(old, _WEEKDAYS, new.weekday())
        if old[0] in _JAPANESE_DAYS:
            return _JAPANESE_DAYS[new.weekday()] + old[1:]
        return old[:-1] + _CHINESE_DAYS[new.weekday()]
    if role == "month" and not old.isdigit():
        return _like(old, _MONTHS, new.month - 1)
    if role in ("month", "day"):
        return str(getattr(new, role)).zfill(2 if padded else 1)
    if role == "ordinal":
        return "th" if 10 < new.day < 20 else {1: "st", 2: "nd", 3: "rd"}.get(new.day % 10, "th")
    return {"year": str(new.year)[-len(old) :], "era": str(new.year - _REIWA)}.get(role, old)


def _like(old: str, names: tuple[str, ...], index: int) -> str:
    name = names[index] if old.title() in names else names[index][:3]
    return name.upper() if old.isupper() else name.lower() if old.islower() else name


@lru_cache(maxsize=4096)
def _match(text: str) -> re.Match[str] | None:
    # A weekday of one character is known by the bracket after it, which is not part of the text.
    parsers = map(_parser, _FORMS)
    matches = (parser.fullmatch(text) or parser.fullmatch(text + ")") for parser in parsers)
    return next(filter(None, matches), None)


def _parse(text: str) -> dict[str, str] | None:
    match = _match(text)
    return {name: part for name, part in match.groupdict().items() if part} if match else None


def _readings(fields: Mapping[str, str], near: float) -> list[_Moment | None]:
    """Return what the fields say, and for `01/02/2027` also what they say with the day first."""
    seconds = zone = None
    if "hour" in fields:
        hour = int(fields["hour"])
        if half := fields.get("half", "").lower() or fields.get("afternoon"):
            hour = hour % 12 + (12 if half in ("p", "午後", "下午") else 0)
        seconds = hour * 3600 + int(fields.get("minute", 0)) * 60 + int(fields.get("second", 0))
    if offset := fields.get("zone", "").strip():
        zone = int(offset[0] + "1") * (int(offset[1:3]) * 3600 + int(offset[-2:]) * 60)
    if "day" not in fields:
        return [_Moment(None, seconds, zone, "minute" not in fields)]
    month, day = _month(fields["month"]), int(fields["day"])
    year_last = (
        list(fields).index("year") > list(fields).index("day") if "year" in fields else False
    )
    orders = (
        [(month, day), (day, month)] if year_last and fields["month"].isdigit() else [(month, day)]
    )
    days = (_date(fields, *order, _day_of(near)) for order in orders)
    return [_Moment(found, seconds, zone) if found else None for found in days]


def _date(fields: Mapping[str, str], month: int, day: int, near: date) -> date | None:
    """Return the date, or None if there is no such day or it has another weekday."""
    if "era" in fields:
        year = _REIWA + int(fields["era"])
    elif "year" in fields:
        year = int(fields["year"].rjust(3, "0").rjust(4, "2"))
    else:
        year = near.year + round((near.month - month) / 12)
    try:
        found = date(year, month, day)
    except ValueError:
        return None
    return found if _weekday(fields) in (None, found.weekday()) else None


def _month(text: str) -> int:
    return (
        int(text) if text.isdigit() else [name[:3] for name in _MONTHS].index(text[:3].title()) + 1
    )


def _weekday(fields: Mapping[str, str]) -> int | None:
    name = fields.get("weekday") or fields.get("weekday2") or fields.get("weekday3")
    if name is None:
        return None
    if name.isascii():
        return [day[:3] for day in _WEEKDAYS].index(name[:3].title())
    if name[0] in _JAPANESE_DAYS:
        return _JAPANESE_DAYS.index(name[0])
    return _CHINESE_DAYS.index(name[-1].replace("天", "日"))


def _day_of(seconds: float) -> date:
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)).date()
