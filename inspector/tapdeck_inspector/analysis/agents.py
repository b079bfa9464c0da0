"""Tells agents apart by their instructions and tools, and finds their names and handoffs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from tapdeck.wire.lenient import as_object, as_text, load_object
from tapdeck.wire.model import Prompt
from tapdeck.wire.threads import HANDOFF
from tapdeck_inspector.analysis.nesting import Caller
from tapdeck_inspector.analysis.run import ThreadedTurn, ToolUse

_WORD = re.compile(r"[A-Za-z]+|[^\x00-\x7f]")  # digits are left out: dates and counters change
_OWN_NAME = re.compile(r'Your (?:internal )?name is "([^"\n]{1,60})"')
_RECENT_AGENTS = 16  # recent agents that a new set of instructions is compared with


class Handoff(Struct, frozen=True):
    source: str
    target: str
    call: int
    """The last call of the agent that handed off."""
    position: int | None
    """Which of that call's tool calls did it, from 0; None if the instructions just changed."""


class AgentMap(Struct, frozen=True):
    """Which agent made each call, by call id. A handoff is under the receiving agent's first call."""

    agents: dict[int, str]
    handoffs: dict[int, Handoff]


@dataclass(frozen=True)
class _AgentSetup:
    instructions: str
    tools: frozenset[str]

    @classmethod
    def of(cls, prompt: Prompt) -> "_AgentSetup":
        return cls(prompt.instructions, frozenset(tool.name for tool in prompt.tools))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(_WORD.findall(self.instructions))

    def differs_from(self, other: "_AgentSetup") -> bool:
        """Return whether more has changed than a date or a counter."""
        return self != other and (self.tools, self.words) != (other.tools, other.words)

    def resembles(self, other: "_AgentSetup") -> bool:
        """Return whether both could be one agent whose instructions hold a date or some state."""
        enough = 0.6 if self.tools and self.tools == other.tools else 0.9
        return len(self.words & other.words) >= enough * min(len(self.words), len(other.words))


@dataclass(eq=False)
class _Agent:
    setup: _AgentSetup
    name: str = ""


class _AgentRegistry:
    def __init__(self) -> None:
        self.agents: list[_Agent] = []
        self._known: dict[_AgentSetup | str, _Agent] = {}

    def find(self, setup: _AgentSetup, name: str = "") -> _Agent:
        """Return the agent with this name, or else with this setup, adding one if there is none."""
        agent = self._known.get(name) or self._known.get(setup)
        if agent is None and not name and setup.instructions:
            recent = (each for each in self.agents[-_RECENT_AGENTS:] if each.setup.instructions)
            alike = (each for each in recent if each.setup.tools == setup.tools)
            agent = next((each for each in alike if each.setup.resembles(setup)), None)
        if agent is None or (name and agent.name not in ("", name)):
            agent = _Agent(setup)
            self.agents.append(agent)
        self._known[setup] = agent
        if name:
            agent.name, self._known[name] = name, agent
        return agent

    def names(self) -> dict[_Agent, str]:
        unnamed = [agent for agent in self.agents if not agent.name]
        numbered = {agent: f"agent {number}" for number, agent in enumerate(unnamed, 1)}
        return {agent: agent.name or numbered[agent] for agent in self.agents}


def identify_agents(turns: Sequence[ThreadedTurn], callers: Mapping[int, Caller]) -> AgentMap:
    """Work out which agent made each turn. An agent whose name is never sent gets a number."""
    registry = _AgentRegistry()
    seen: dict[int | None, tuple[ThreadedTurn, _AgentSetup, _Agent]] = {}
    handoffs: dict[int, tuple[_Agent, _Agent, int, int | None]] = {}
    with_an_agent = {turn.call.conversation for turn in turns if not turn.side}
    for turn in turns:
        call, setup = turn.call, _AgentSetup.of(turn.prompt)
        if turn.side and call.parent in seen:  # other instructions here are no handoff
            _, setup, agent = seen[call.parent]
        elif turn.side and call.conversation not in with_an_agent:
            agent = _Agent(setup, f"side call: {turn.side}")
        elif call.retry_of in seen:
            agent = seen[call.retry_of][2]
        elif call.parent in seen:
            parent, before, agent = seen[call.parent]
            position, name = _transfer(parent.tools, changed=setup.differs_from(before))
            if position is not None or not (setup == before or before.resembles(setup)):
                source, agent = agent, registry.find(setup, name or _own_name(setup))
                if agent is not source or position is not None:
                    handoffs[call.id] = source, agent, parent.call.id, position
        elif (caller := callers.get(call.id)) and caller.description and not _own_name(setup):
            agent = _Agent(setup, caller.description)  # it may have the same setup as its caller
        else:
            agent = registry.find(setup, _own_name(setup) or (caller.tool if caller else ""))
        seen[call.id] = turn, setup, agent
    names = {agent: agent.name for _, _, agent in seen.values()} | registry.names()
    return AgentMap(
        {turn.call.id: names[agent] for turn, _, agent in seen.values()},
        {
            id: Handoff(names[source], names[target], last_call, position)
            for id, (source, target, last_call, position) in handoffs.items()
        },
    )


def _transfer(tools: Sequence[ToolUse], *, changed: bool) -> tuple[int | None, str]:
    """Return the index of the tool call that handed off, or None, and the receiver's name."""
    for position, use in enumerate(tools):
        named = HANDOFF.match(use.request.name)
        if not (changed or named):
            continue
        # A tool's name has room for ASCII only, so the Agents SDK's result is the better source.
        result = load_object(use.result.text) if use.result else {}
        if len(result) == 1 and (name := as_text(result.get("assistant"))):
            return position, name
        if named and changed:
            argument = as_text(as_object(use.request.parsed).get("agent_name"))
            return position, argument or named[1].strip("_")
    return None, ""


def _own_name(setup: _AgentSetup) -> str:
    found = _OWN_NAME.search(setup.instructions)
    return found[1] if found else ""
