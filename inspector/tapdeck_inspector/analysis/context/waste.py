"""Finds the parts that a run carried for nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tapdeck.text import plural
from tapdeck_inspector.analysis.context.pieces import Piece
from tapdeck_inspector.analysis.context.report import Part, Waste
from tapdeck_inspector.analysis.totals import sum_costs

LARGE_RESULT = 2000
"""Tokens. What a result has beyond this counts as waste."""
_LEAST_REPEATED = 50
"""Tokens. Short results such as `ok` are often equal, and a pointer to one would be no shorter."""
_NAMED = 4


def unused_tools(
    parts: Mapping[Piece, Part], called: Collection[str], hosted: Collection[str]
) -> Iterator[Waste]:
    """Yield an entry for each server. Whether a provider ran a tool of its own is not known."""
    offered: defaultdict[str | None, list[Part]] = defaultdict(list)
    for part in parts.values():
        if part.kind == "tool_schema" and part.name not in hosted:
            offered[part.server].append(part)
    for server, schemas in offered.items():
        if not (unused := [part for part in schemas if part.name not in called]):
            continue
        names, total = _names(unused), len(_names(schemas))
        short = [name.rpartition("__")[2] for name in names[:_NAMED]]
        listed = ", ".join(short)
        if len(names) > _NAMED:
            listed += f" and {len(names) - _NAMED} more"
        whose = f"of the MCP server {server}" if server else "of the agent's own"
        if server and len(names) == total:
            fix = "Leave this server out for such tasks, or defer its tools to a tool search."
        else:
            fix = "Offer only the tools that the task needs, or defer the rest to a tool search."
        yield Waste(
            "unused_tools",
            f"Never called, {len(names)} of {plural(total, 'tool')} {whose}: {listed}.",
            fix,
            *_saving([(part, 1) for part in unused]),
            tools=names,
            server=server,
        )


def repeated_results(parts: Mapping[Piece, Part]) -> Iterator[Waste]:
    copies: defaultdict[Piece, list[Part]] = defaultdict(list)
    for piece, part in parts.items():
        if piece.copy_of and part.tokens >= _LEAST_REPEATED:
            copies[piece.copy_of].append(part)
    for original, again in copies.items():
        yield Waste(
            "repeated_result",
            f"A result of {again[0].name or 'a tool'} ({again[0].tokens:,} tokens) came "
            f"{plural(len(again), 'more time')} while the window still had it from call "
            f"{original.call}.",
            "Answer a repeated call with a short note that points to the earlier result.",
            *_saving([(part, 1) for part in again]),
            tools=_names(again),
            server=again[0].server,
        )


def oversized_results(parts: Mapping[Piece, Part]) -> Iterator[Waste]:
    large: defaultdict[str | None, list[Part]] = defaultdict(list)
    for piece, part in parts.items():
        clients = part.kind == "tool_result" and not piece.unseen
        if clients and not piece.copy_of and part.tokens > LARGE_RESULT:
            large[part.name].append(part)
    for name, results in large.items():
        top = max(results, key=lambda part: part.tokens)
        size = f"{top.tokens:,} tokens, carried by {plural(top.calls, 'call')}"
        if len(results) > 1:
            size = f"{len(results):,} large results. The largest has {size}"
        yield Waste(
            "oversized_result",
            f"{name or 'A tool'} returned {size}.",
            f"Cut its results to {LARGE_RESULT:,} tokens with paging or a filter, or clear them "
            "from the history once they are used.",
            *_saving([(part, 1 - LARGE_RESULT / part.tokens) for part in results]),
            tools=_names(results),
            server=top.server,
        )


def _names(parts: Sequence[Part]) -> list[str]:
    return list(dict.fromkeys(part.name for part in parts if part.name))


def _saving(shares: Sequence[tuple[Part, float]]) -> tuple[int, float | None, list[int]]:
    """Return the tokens and the cost of a share of each part, and the calls that first sent them."""
    tokens = sum(part.all_tokens * share for part, share in shares)
    costs = [part.cost_usd * share for part, share in shares if part.cost_usd is not None]
    calls = sorted({part.first_call for part, _ in shares})
    return round(tokens), sum_costs(costs), calls
