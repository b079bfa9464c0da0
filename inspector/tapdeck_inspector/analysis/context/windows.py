"""Works out which pieces each call had in its window.

A window is two chains: the setup (tools, then instructions, the order in which providers cache
them) and the messages. A retry ends on the same link as the first attempt, and a branch forks from
an earlier one. Where the agent has trimmed or edited its history, the chain forks too, but the
messages that it kept are still the same pieces. Where the provider holds the history, the chain
goes on from the parent's, with the parent's answer.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tapdeck.records import Call, Turn
from tapdeck.sources.synthetic import is_made_up
from tapdeck.wire.history import History
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Message, Prompt, ToolCall
from tapdeck.wire.threads.pairing import pair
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

_COPIES_COMPARED = 8


@dataclass(eq=False, slots=True)
class Window:
    turn: ThreadedTurn
    setup: Link
    messages: Link
    hosted: Link
    """What the provider's own tools added during this call, which the next one may not carry."""
    parent: "Window | None"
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
    def metered(self) -> bool:
        return bool(self.call.input_tokens) and not is_made_up(self.call.injections)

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
        self._waiting: dict[Link, Sequence[ToolCall]] = {}
        self._tool_of_id: dict[str, str] = {}
        self._results: defaultdict[str, list[Link]] = defaultdict(list)
        for turn in run.turns:
            if turn.call.kind == "model" and not turn.call.refetch:
                self.by_id[turn.call.id] = self._window(turn)
                self.called.update(each.name for each in turn.reply.message.tool_calls)

    def _window(self, turn: ThreadedTurn) -> Window:
        call, prompt = turn.call, turn.turn.forwarded or turn.prompt
        parent = self.by_id.get(call.parent)
        before = self.by_id.get(call.retry_of, parent)
        if parent and provider_holds_history(prompt):
            start = self._add(parent.messages, parent.turn.reply.message, call.id, parent, {})
        else:
            start = self._start(call, held=provider_holds_history(prompt))
        messages = self._messages(start, prompt.history, call.id, parent, before)
        setup, hosted = self._setup(prompt, call.id, parent), self._empty
        if hosted_tools(prompt):
            found = unseen_piece(call.id, "tool_result", "what the provider's own tools added")
            hosted = self._link(hosted, call.id, found)
        metered = before if before is None or before.metered else before.last_metered
        return Window(turn, setup, messages, hosted, parent, metered)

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
            link = self._add(link, prefix.last, call, parent, kept or {})
            self._histories[start, id(prefix)] = link
        return link

    def _add(
        self,
        link: Link,
        message: Message,
        call: int,
        parent: Window | None,
        kept: dict[Hashable, list[Piece]],
    ) -> Link:
        """Append a message. It takes its pieces from `kept` if it has only moved."""
        tool, waiting = self._follow_tool_calls(message, self._waiting.get(link, ()))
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
        self._waiting[link] = waiting
        return link

    def _follow_tool_calls(
        self, message: Message, waiting: Sequence[ToolCall]
    ) -> tuple[str | None, Sequence[ToolCall]]:
        """Return the tool whose result this message is, and the calls that then still have none."""
        for each in message.tool_calls:
            self._tool_of_id[each.id] = each.name
            self.called.add(each.name)
        if message.role != "tool":
            return None, message.tool_calls or waiting
        (at,) = pair(waiting, [message])
        if at is not None:
            return waiting[at].name, [*waiting[:at], *waiting[at + 1 :]]
        known = self._tool_of_id.get(message.tool_call_id) if message.tool_call_id else None
        return message.tool_name or known, waiting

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
