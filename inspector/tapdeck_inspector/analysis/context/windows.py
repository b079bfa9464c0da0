"""Works out which pieces each call had in its window.

A window is two chains: the setup (tools, then instructions, the order in which providers cache
them) and the messages. A retry ends on the same link as the first attempt, and a branch forks from
an earlier one. Where the agent has trimmed or edited its history, the chain forks too, but the
messages that it kept are still the same pieces. Where the provider holds the history, the chain
goes on from the parent's, with the parent's answer.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from msgspec.structs import replace

from tapdeck.records import Call, Turn
from tapdeck.wire.history import History
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Message, Prompt
from tapdeck.wire.threads.pairing import latest_turn, pair
from tapdeck_inspector.analysis.additions import provider_holds_history
from tapdeck_inspector.analysis.context.chain import Link
from tapdeck_inspector.analysis.context.pieces import (
    Kind,
    Piece,
    hosted_tools,
    message_pieces,
    text_piece,
    tool_piece,
    unseen_piece,
)
from tapdeck_inspector.analysis.run import Run, ThreadedTurn
from tapdeck_inspector.analysis.totals import real_or_all

_COPIES_COMPARED = 8


@dataclass(eq=False, slots=True)
class Window:
    turn: ThreadedTurn
    setup: Link
    messages: Link
    hosted: Link
    """What the provider's own tools added during this call, which the next one may not carry."""
    parent: "Window | None"
    metered: bool
    """It reported usage that can size its pieces. On a tape with real calls, the mock's cannot."""
    last_metered: "Window | None"
    """The latest earlier attempt or turn of the conversation for which a model reported usage."""

    @property
    def call(self) -> Call:
        return self.turn.call

    @property
    def as_sent(self) -> Turn:
        """The call with the prompt that the model got, which a fault may have changed."""
        turn = self.turn.turn
        return replace(turn, prompt=turn.forwarded) if turn.forwarded else turn

    @property
    def chains(self) -> tuple[Link, Link, Link]:
        return self.setup, self.messages, self.hosted

    def extends(self, earlier: "Window") -> bool:
        """Return whether this is the earlier window with nothing but messages added at its end."""
        same_start = self.setup is earlier.setup and self.call.model == earlier.call.model
        return same_start and self.messages.includes(earlier.messages)

    def size(self) -> float:
        return sum(chain.size() for chain in self.chains)


class Windows:
    """The window of each call to a model, in order of start."""

    def __init__(self, run: Run) -> None:
        self.by_id: dict[int | None, Window] = {}
        self.links: list[Link] = []
        """Every link, each after its parent."""
        self.called: set[str] = set()
        """The tools that an answer or a history has a call of."""
        self._empty = Link()
        self._setup_pieces: dict[Hashable, Piece] = {}
        self._tool_chains: dict[int, Link] = {}
        self._held: dict[int, tuple[str, ...]] = {}
        self._histories: dict[tuple[Link, int], Link] = {}
        self._tool_of_result = {
            use.result: use.request.name for turn in run.turns for use in turn.tools if use.result
        }
        self._results: defaultdict[str, list[Link]] = defaultdict(list)
        turns = [turn for turn in run.turns if turn.call.kind == "model" and not turn.call.refetch]
        with_usage = real_or_all([turn.call for turn in turns if turn.call.input_tokens])
        self._metered = {call.id for call in with_usage}
        for turn in turns:
            self.by_id[turn.call.id] = self._window(turn)
            self.called.update(each.name for each in turn.reply.message.tool_calls)

    def _window(self, turn: ThreadedTurn) -> Window:
        call, prompt = turn.call, turn.turn.forwarded or turn.prompt
        parent = self.by_id.get(call.parent)
        before = self.by_id.get(call.retry_of, parent)
        if parent and provider_holds_history(prompt):
            start = self._add(parent.messages, parent.turn.reply.message, None, call.id, parent, {})
        else:
            start = self._start(call, held=provider_holds_history(prompt))
        messages = self._messages(start, prompt.history, call.id, parent, before)
        setup, hosted = self._setup(prompt, call.id, parent), self._empty
        if names := list(hosted_tools(prompt)):
            found = unseen_piece(call.id, "tool_result", "what the provider's own tools added")
            found.name = names[0] if len(names) == 1 else None
            hosted = self._link(hosted, call.id, found)
        earlier = before if before is None or before.metered else before.last_metered
        return Window(turn, setup, messages, hosted, parent, call.id in self._metered, earlier)

    def _start(self, call: Call, *, held: bool) -> Link:
        """Return the start of a conversation, which has room for what the request does not show."""
        if held:
            piece = unseen_piece(call.id, "user", "earlier turns that the provider holds")
        else:
            what = "what the provider adds or has stored"
            piece = unseen_piece(call.id, "instructions", what, last_resort=True)
        return self._link(self._empty, (call.conversation or call.id, held), piece)

    def _setup(self, prompt: Prompt, call: int, parent: Window | None) -> Link:
        if id(prompt.tools) not in self._tool_chains:
            link, tools = self._empty, [tool for tool in prompt.tools if not tool.deferred]
            for tool in tools:
                key = "tool", dumps(tool)
                if key not in self._setup_pieces:
                    self._setup_pieces[key] = tool_piece(call, tool, len(tools))
                link = self._link(link, key, self._setup_pieces[key])
            self._tool_chains[id(prompt.tools)] = link
        link = self._tool_chains[id(prompt.tools)]
        for name, definition in hosted_tools(prompt).items():
            link = self._add_text(link, "tool_schema", definition, call, name)
        if prompt.output_schema:
            schema = f"(output schema) {dumps(prompt.output_schema)}"
            link = self._add_text(link, "instructions", schema, call)
        held = self._held[call] = self._held_instructions(prompt, parent)
        for text in filter(None, (*held, "" if prompt.instructions_held else prompt.instructions)):
            link = self._add_text(link, "instructions", text, call)
        return link

    def _held_instructions(self, prompt: Prompt, parent: Window | None) -> tuple[str, ...]:
        """Return the instructions that came as input items, in this call or in a held one."""
        held = self._held[parent.call.id] if parent and provider_holds_history(prompt) else ()
        own = prompt.instructions
        return (*held, own) if prompt.instructions_held and own not in held else held

    def _add_text(
        self, link: Link, kind: Kind, text: str, call: int, name: str | None = None
    ) -> Link:
        if (key := (kind, text)) not in self._setup_pieces:
            self._setup_pieces[key] = text_piece(call, kind, text, name)
        return self._link(link, key, self._setup_pieces[key])

    def _messages(
        self, start: Link, history: History, call: int, parent: Window | None, before: Window | None
    ) -> Link:
        link, unread = start, []
        for prefix in history.prefixes():
            if known := self._histories.get((start, id(prefix))):
                link = known
                break
            unread.append(prefix)
        kept: dict[Hashable, list[Piece]] | None = None
        for prefix in reversed(unread):
            assert prefix.last
            if kept is None and (prefix.last, 0) not in link.children:
                kept = _pieces_past(link, before.messages) if before else {}
            link = self._add(link, prefix.last, self._tool_of(prefix), call, parent, kept or {})
            self._histories[start, id(prefix)] = link
        return link

    def _add(
        self,
        link: Link,
        message: Message,
        tool: str | None,
        call: int,
        parent: Window | None,
        kept: dict[Hashable, list[Piece]],
    ) -> Link:
        """Append a message. It takes its pieces from `kept` if it has only moved."""
        self.called.update(each.name for each in message.tool_calls)
        new: list[Piece] = []
        for index in range(1 + len(message.attachments)):
            key = message, index
            if known := link.children.get(key):
                link = known
                continue
            if moved := kept.get(key):
                piece = moved.pop()
            else:
                new = new or message_pieces(call, message, tool)
                piece = new[index]
                if piece.kind == "assistant" and parent:
                    piece.unseen = parent.call.reasoning_tokens or 0
                elif piece.kind == "tool_result":
                    piece.copy_of = self._earlier_copy(piece, link)
            link = self._link(link, key, piece)
            if piece.kind == "tool_result":
                self._results[piece.text].append(link)
        return link

    def _tool_of(self, history: History) -> str | None:
        """Return the tool whose result ends a history, even if it ran before the tape began."""
        result = history.last
        if result is None or result.role != "tool":
            return None
        if known := self._tool_of_result.get(result):
            return known
        asked, results = latest_turn(history)
        at = pair(asked, results)[-1]
        return (result.tool_name or None) if at is None else asked[at].name

    def _earlier_copy(self, result: Piece, chain: Link) -> Piece | None:
        for link in reversed(self._results[result.text][-_COPIES_COMPARED:]):
            if link.piece and chain.includes(link):
                return link.piece.copy_of or link.piece
        return None

    def _link(self, parent: Link, key: Hashable, piece: Piece) -> Link:
        if key not in parent.children:
            self.links.append(parent.append(key, piece))
        return parent.children[key]


def _pieces_past(fork: Link, old: Link) -> dict[Hashable, list[Piece]]:
    """Return the pieces of the old chain that follow the fork, latest first, by their keys."""
    found: defaultdict[Hashable, list[Piece]] = defaultdict(list)
    for link, piece in old.backwards():
        if link.depth <= fork.depth and fork.includes(link):
            break
        found[link.key].append(piece)
    return found
