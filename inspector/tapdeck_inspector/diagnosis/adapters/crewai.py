"""What CrewAI writes: the file named by `output_log_file`, as text or JSON, or a `CrewOutput`.

The log file has only each task and its output. A `CrewOutput` has the tool calls as well.
"""

import re
from collections.abc import Iterator
from itertools import count, zip_longest
from typing import Any

from tapdeck.errors import TapdeckError
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text
from tapdeck_inspector.diagnosis.adapters.builder import TranscriptBuilder
from tapdeck_inspector.diagnosis.transcript import Transcript

_STATUSES = ("started", "completed", "failed")
_ENTRY = re.compile(r'^[ \t]*\d{4}-\d\d-\d\d\s\d\d:\d\d:\d\d:\s(?=task(?:_name)?=")', re.MULTILINE)
_FIELD = re.compile(r'(?:^|",\s)(task_name|task|agent|status|output)="')


def parse_text(text: str) -> list[Object]:
    """Parse the text log, whose values are quoted but not escaped. Other text gives an empty list."""
    return [_fields(entry.strip()) for entry in _ENTRY.split(text)[1:]]


def _fields(entry: str) -> Object:
    fields: Object = {}
    marks = list(_FIELD.finditer(entry))
    for mark, following in zip_longest(marks, marks[1:]):
        if following is None or mark[1] == "output":  # the output is last, and may hold anything
            return {**fields, mark[1]: entry[mark.end() :].removesuffix('"')}
        fields[mark[1]] = entry[mark.end() : following.start()]
    return fields


def fits(log: Any) -> bool:
    logged = any({"task", "status"} <= entry.keys() for entry in as_objects(log))
    return logged or "tasks_output" in as_object(log)


def read(log: Any) -> list[Transcript]:
    if "tasks_output" in as_object(log):
        return list(_from_output(as_objects(log["tasks_output"])))
    return list(_from_entries(as_objects(log)))


def _from_output(tasks: list[Object]) -> Iterator[Transcript]:
    positions = count(1)
    for task in tasks:
        builder = TranscriptBuilder(positions)
        items = as_objects(task.get("messages"))
        builder.copy(items)
        if not items:
            builder.ask(task.get("description"))
            builder.transcript.partial = True
        builder.answer(task.get("raw"))
        yield builder.transcript


def _from_entries(entries: list[Object]) -> Iterator[Transcript]:
    running: dict[str, list[TranscriptBuilder]] = {}
    positions = count(1)
    for entry in entries:
        task, status = as_text(entry.get("task")), as_text(entry.get("status")).strip().lower()
        if not (task and status):
            continue
        if status not in _STATUSES:
            raise TapdeckError(
                f"A task in the log has the status {status[:40]!r}."
                f" It must be one of {', '.join(_STATUSES)}."
            )
        begun = running.setdefault(task.strip(), [])
        if status == "started" or not begun:
            begun.append(builder := TranscriptBuilder(positions))
            builder.transcript.partial = True
            builder.ask(task)
        if status == "completed":
            begun[-1].answer(entry.get("output") or "")
        elif status != "started":
            begun[-1].crash(entry.get("error") or f"{status}: {task}")
        if status != "started":
            yield begun.pop().transcript
    for task, begun in running.items():
        for builder in begun:
            builder.crash(f"started and never completed: {task}")
            yield builder.transcript
