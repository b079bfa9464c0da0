"""Joins the pieces of a streamed answer in a client's copy of it.

Gemini's clients keep each chunk of a stream as a block, or even a message, of its own. A date or an
id can then be split between two of them, and is found only in the joined text:

    {"parts": [{"text": "Due 2026-"}]}, {"parts": [{"text": "12-25."}]}
    {"parts": [{"text": "Due 2026-12-25."}]}
"""

from typing import Any


def ends_in_text(item: Any) -> bool:
    name = _blocks_field(item)
    return name is not None and _is_bare_text(item[name][-1])


def joined(items: list[Any]) -> Any | None:
    """Return the items as one, with adjacent texts joined, or None if they differ in more."""
    if (name := _blocks_field(items[0])) is None:
        return None
    rest = items[0] | {name: None}
    if not all(_blocks_field(item) == name and item | {name: None} == rest for item in items):
        return None
    blocks: list[Any] = []
    texts: list[str] = []
    for block in (block for item in items for block in item[name]):
        if _is_bare_text(block):
            texts.append(block["text"])
            continue
        if texts and _has_text(block) and not block.get("thought"):  # it also has a signature
            block = block | {"text": "".join([*texts, block["text"]])}
        elif texts:
            blocks.append({"text": "".join(texts)})
        blocks.append(block)
        texts = []
    if texts:
        blocks.append({"text": "".join(texts)})
    return rest | {name: blocks}


def _blocks_field(item: Any) -> str | None:
    fields = item.items() if isinstance(item, dict) else ()
    return next((name for name, value in fields if isinstance(value, list) and value), None)


def _has_text(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("text"), str)


def _is_bare_text(block: Any) -> bool:
    return _has_text(block) and len(block) == 1
