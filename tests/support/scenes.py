"""Staged runs that several tests of the web page share."""

import msgspec

from tapdeck.store.tapes import Label
from tapdeck_inspector.drill.report import CallColumn, Cell, Proof, Report
from tests.support.staging import Stage

CELL_COMMAND = "tapdeck run --replay drilled --fault truncate:call=1 -- python agent.py"


def recovered():
    stage = Stage()
    agent = stage.agent().hears("Hello?").fails(429)
    stage.wait(2)
    agent.says("Hello.")
    return stage


def stuck_in_a_loop(result="[]"):
    """Every call succeeds, and the run fails."""
    stage = Stage()
    agent = stage.agent(tools=["search"]).hears("Find a flight.")
    for _ in range(5):
        agent.calls(search={"to": "HND"}).gets(result)
    return stage


def team(rounds=2):
    """A lead that runs three agents side by side, as tools. Their calls take turns."""
    stage, topics = Stage(), ("flights", "hotels", "museums")
    tasks = {
        f"ask_{one}": f"Please find the three best {one} for a week in Tokyo." for one in topics
    }
    lead = stage.agent("You plan trips.", list(tasks)).hears("Plan a week in Tokyo for two people.")
    lead.calls(**{tool: {"input": task} for tool, task in tasks.items()})
    agents = [
        stage.agent(f"You know {one}.", [one]).hears(task)
        for one, task in zip(topics, tasks.values(), strict=True)
    ]
    for page in range(rounds):
        for topic, agent in zip(topics, agents, strict=True):
            agent.calls(**{topic: {"page": page}}).gets(f"Page {page} of the long list of {topic}.")
    answers = [f"These are the three best {one}, with the prices that I found." for one in topics]
    for agent, answer in zip(agents, answers, strict=True):
        agent.says(answer)
    lead.gets(*answers).says("Here is your week.")
    return stage


def add_drill(store):
    """Add the tape `drilled`, and that of its one silent cell, `drilled.1`."""
    clean, spoiled = Stage(), Stage()
    clean.agent().hears("Refund?").says("I cannot refund it.")
    spoiled.agent().hears("Refund?").fails(500)
    proof = Proof("model said", "I cannot refund it."), Proof("agent got", "I can")
    cell = Cell(
        fault="truncate",
        call=1,
        verdict="silent",
        summary="It used half an answer.",
        proof=proof,
        advice="Check `finish_reason`.",
        tape="drilled.1",
        reproduce=CELL_COMMAND,
    )
    report = Report(
        tape="drilled",
        command="python agent.py",
        patience=5,
        tape_calls=1,
        calls=(CallColumn(1, "answer"),),
        faults=("truncate", "drop"),
        output_compared=True,
        cells=(cell, Cell(fault="drop", call=1, verdict="recovered", summary="It retried.")),
    )
    store.add(Label("drilled", {"drill": msgspec.to_builtins(report)}), clean.recordings)
    store.add(Label("drilled.1", {"replay": "drilled"}, "drilled"), spoiled.recordings)
