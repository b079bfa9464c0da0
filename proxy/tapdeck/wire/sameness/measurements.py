"""Finds what a tool has measured, such as a duration or a process id, by the label beside it.

Any two values in such a place fit, so a label counts only if it can hardly be a setting's:
`took 30s` is a measurement, and `timeout: 30s` is not. Each pattern's group is the label. A pattern
is tried only on text that has one of its `WORDS`.
"""

import re
from functools import cache

_IS = r"[\\\"']{0,8}+(?:[ \t]{0,40}+:[ \t]{0,40}+|=|[ \t]{0,40}+)[\\\"']{0,8}+"
_NUMBER = r"\d+(?:[.,]\d+)?(?:e-\d+)?"
_SPAN = rf"(?:\d+m ?)?{_NUMBER} ?(?:[mµun]?s|secs?|(?:milli)?seconds?)\b"
_TIMED = "total|api|wall|cpu|query|tool|request|response|run|exec|execution|processing|build|test"
_DURATION = r"duration|elapsed(?:[_ ]?time)?|took|latency|time[_ ]?(?:taken|elapsed)"
_TIMER = rf"{_DURATION}|(?:{_TIMED})[_ ]?(?:{_DURATION}|time)"
_NOT_A_SETTING = "".join(
    f"(?<!{word} )" for word in ("max", "min", "maximum", "minimum", "timeout", "default", "wait")
)
_FINISHED = (
    r"x?passed|x?failed|errors?|warnings?|skipped|deselected|tests?|ran|finished|completed?|done|built"
    r"|compiled|succeeded|successful(?:ly)?|packages?|files?|target\(s\)"
)
_MEASURED = (
    r"(?=[a-fk-x\d=耗用処実経])(?:(?<![A-Za-z_-])(?=[a-z])(?!(?-i:[A-Z]+_))(?:"
    rf"(?=time|{_TIMER}){_NOT_A_SETTING}(?:"
    rf"((?:{_TIMER}|time)[_ ]?(?:ms|us|ns|s|secs?|seconds|millis)\b{_IS}){_NUMBER}"
    rf"|((?:{_TIMER}|(?<![a-z] )time(?=:)){_IS}){_SPAN}"
    rf"|((?:{_TIMER}){_IS})(?:\d+\.\d{{3,}}(?:e-\d+)?|\d:\d\d:\d\d\.\d+)"
    rf"|((?:elapsed|took){_IS})\d+\.\d+(?![\d ]*[a-z%]))"
    rf"|((?:real|user|sys){_IS}|(?:ok|fail)[ \t]+\S+[ \t]+)(?=[\dm]+[.,]){_SPAN}"
    rf"|((?:{_FINISHED})[.,)]? in ){_SPAN}(?: \(\d+:\d\d:\d\d\))?"
    rf"|((?:passed|failed|set|affected) \(){_SPAN}(?=\))"
    rf"|((?:transform|setup|collect|import|tests|environment|prepare) ){_SPAN}(?=[,)])"
    r"|(at 0x)[0-9a-f]{6,16}\b"
    rf"|((?:p?pid|process[_ ]?id|original token count){_IS})\d+"
    r"|((?:started|killed) (?:server )?process \[?)\d+"
    rf"|(chunk[_ ]id{_IS})[0-9a-f]{{4,11}}\b)"
    r"|(?<![\w.])\d+\.\d\ds(?= (?:call|setup|teardown) )"
    rf"|((?:耗时|用时|(?:処理|実行|経過)時間)[:：]? ?){_NUMBER} ?(?:m?s\b|[毫]?秒|ミリ秒)"
    r"|(={3})=+)"  # pytest's rules grow and shrink with the duration between them
)
_NOT_A_VALUE = (
    r"(?<![:=] )(?<! (?:to|of|is|in|at) )(?<!after )(?<!within )(?<!timeout )(?<!expected )"
)
TEST_TIME = re.compile(
    rf"((?:[✓✔✖✕√]|\b(?:PASS|FAIL):? |\d passing)[^\n\"✓✔✖✕√]{{0,300}}?)"
    rf" (?:\({_SPAN}\)|{_NOT_A_VALUE}\d+ms)(?=[\n\"]|$)"
    rf"|(s), estimated {_SPAN}"
)
"""A test's duration. Runners print it only for slow tests, so it is taken out and not blanked."""
MEASURED_WORDS = (
    *("duration", "elapsed", "took", "latency", "time", "real", "user", "sys", " in ", "pid"),
    *("process", "chunk", "token count", "ok", "fail", "s,", "s)", "at 0x", "====", "sec)"),
    *("s call", "s setup", "s teardown", "时", "時"),
)
TEST_WORDS = (*"✓✔✖✕√", "PASS", "FAIL", " passing", "estimated")


@cache
def measured_pattern() -> re.Pattern[str]:
    """Match durations and process ids that are labelled as measured, as in `passed in 0.4s`.

    It is compiled on first use, because that is slow and most commands do not need it.
    """
    return re.compile(_MEASURED, re.IGNORECASE)
