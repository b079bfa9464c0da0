"""How each way of reacting to a fault is answered and graded. The agents run in this process."""

import asyncio
import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

import anthropic
import openai
import pytest

from tapdeck.faults import parse_rule
from tapdeck.server.app import Server
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.sources.tape.index import RecordedTape, RecordingIndex
from tapdeck.sources.tape.notes import MatchSettings
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck_inspector import diagnose
from tapdeck_inspector.drill.grading import CellRun, CleanRun, grade
from tapdeck_inspector.drill.process import Exit
from tapdeck_inspector.drill.source import CellSource
from tapdeck_inspector.drill.steps import read_steps
from tests.support.runs import codes

SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}
TOOL = {"name": "get_order", "description": "Look up an order.", "parameters": SCHEMA}
QUESTIONS = ("Where is order A-1?", "And order B-2?")
"""So the calls are: a tool call, text, a tool call, text."""


class GaveUp(Exception):
    pass


@pytest.fixture(scope="module")
def sdk():
    """Making a client takes longer than a cell, so each run gets a copy of this one."""
    with openai.OpenAI(api_key="x", base_url="http://127.0.0.1", max_retries=0) as client:
        yield client


@pytest.fixture
def cell(db, sdk, upstream):
    async def run(agent, tape, source=None):
        router = Router([upstream.url if source else "mock"])
        async with Server(
            Settings(db=db, label=Label(tape), router=router), source=source
        ) as server:
            lines, status = [], 0
            try:
                await asyncio.to_thread(agent, sdk.copy(base_url=f"{server.url}/v1"), lines.append)
            except (GaveUp, openai.APIError):
                status = 1
            await server.relay.settle()
        return Exit(status, "\n".join(lines), "", 0)

    async def cell(agent, rule, *, masks=(), compare=True):
        clean = await run(agent, "clean")
        assert clean.status == 0
        with Store.open(db) as store:
            index = RecordingIndex(
                [RecordedTape("clean", store.recordings(Filter(tape="clean")))],
                MatchSettings(mask=tuple(masks)),
            )
        steps = read_steps(index)
        source = CellSource(index, steps, parse_rule(rule), seed=1)
        exit = await run(agent, "cell", source)
        assert not upstream.requests
        result = grade(
            CleanRun(steps, clean.stdout if compare else None), CellRun(source.calls(), exit, 1)
        )
        with Store.open(db) as store:
            cell.turns = store.turns(Filter(tape="cell"))
        cell.same_output = exit.stdout == clean.stdout
        return result

    return cell


@dataclass
class Chat:
    """A tool loop. `react` gets a reply that did not finish, and says whether to ask again."""

    react: object = lambda self, reply: False
    on_bad_arguments: str = "Error: the arguments are not valid JSON."
    salt: object = str
    stream: bool = True
    model: str = "large"
    kept: str = ""
    messages: list = field(default_factory=list)

    def __call__(self, client, say):
        self.messages, self.say = [], say
        for question in QUESTIONS:
            self.messages.append({"role": "user", "content": question + self.salt()})
            while calls := (reply := self.ask(client)).get("tool_calls"):
                self.messages += [reply, *map(self.use, calls)]
            self.messages.append(reply)
            say(reply["content"])

    def use(self, call):
        result = self.on_bad_arguments
        with suppress(ValueError):
            result = json.dumps({"status": "shipped", **json.loads(call["function"]["arguments"])})
        return {"role": "tool", "tool_call_id": call["id"], "content": result}

    def ask(self, client):
        for _ in range(4):
            reply, finished = {"role": "assistant", "content": self.kept}, False
            self.kept = ""
            with suppress(Exception):  # what a broken stream raises depends on the SDK's version
                finished = self.read(client, reply) and (reply["content"] or "tool_calls" in reply)
            if finished or not self.react(self, reply):
                return reply
        raise GaveUp

    def read(self, client, reply):
        tools = [{"type": "function", "function": TOOL}]
        response = client.chat.completions.create(
            model=self.model, messages=self.messages, tools=tools, stream=self.stream
        )
        if not self.stream:
            reply |= {"content": "", **response.choices[0].message.model_dump(exclude_none=True)}
            return True
        # Left to the garbage collector, a stream can deadlock the client's connection pool.
        with response:
            return self.gather(response, reply)

    def gather(self, stream, reply):
        for chunk in stream:
            (choice,) = chunk.choices
            reply["content"] += choice.delta.content or ""
            for part in choice.delta.tool_calls or []:
                function = {"name": part.function.name, "arguments": ""}
                calls = reply.setdefault("tool_calls", [{"id": part.id, "function": function}])
                calls[0]["function"]["arguments"] += part.function.arguments or ""
            if choice.finish_reason:
                return True
        return False


def retry(agent, reply):
    return True


def stop_streaming(agent, reply):
    agent.stream = False
    return True


def fall_back(agent, reply):
    agent.model = "small"
    return True


def complain(agent, reply):
    agent.messages += [reply, {"role": "user", "content": "その答えは途中で切れました。"}]
    return True


def reword(agent, reply):
    agent.messages[-1] = {
        "role": "user",
        "content": agent.messages[-1]["content"] + " Be complete.",
    }
    return True


def announce(agent, reply):
    agent.say(f"{reply['content']} [connection lost, retrying]")
    return True


def keep_the_fragment(agent, reply):
    agent.kept = reply["content"]
    return True


def give_up(agent, reply):
    raise GaveUp


@pytest.mark.parametrize(
    ("react", "rule", "remedy"),
    [
        (retry, "truncate:call=2", "The agent retried and"),
        (retry, "error:status=500,call=3-5", "The agent retried and"),
        (announce, "drop:call=4", "The agent retried and"),
        (stop_streaming, "drop:call=1", "The agent retried without streaming"),
        (fall_back, "error:type=overloaded,call=2", "The agent fell back"),
        (complain, "truncate:call=2", "The agent told the model"),
        (complain, "truncate:call=2-3", "The agent told the model"),
        (complain, "empty:call=1", "The agent told the model"),
        (reword, "empty:call=3", "The agent told the model"),
        (None, "bad_arguments:call=1", "The agent told the model"),
        (None, "bad_arguments:call=1-2", "The agent told the model"),
        (None, "repeat_tool_call:call=2", "The agent told the model"),
        (None, "split:call=2", "The agent needed no retry"),
        (None, "truncate:at=end,call=4", "The agent needed no retry"),
    ],
)
async def test_a_fair_reaction_is_answered_offline_to_the_end(cell, react, rule, remedy):
    verdict, summary, *_ = await cell(Chat(react) if react else Chat(), rule)
    assert (verdict, summary[: len(remedy)]) == ("recovered", remedy)
    assert cell.same_output or react is announce


def ask_for_the_rest(agent, reply):
    if reply["content"]:
        agent.messages.append(reply)
    agent.messages.append({"role": "user", "content": "Please continue."})
    return True


def go_on(agent, reply):
    return ask_for_the_rest(agent, reply) and keep_the_fragment(agent, reply)


@pytest.mark.parametrize("rule", ["at=4,call=4", "at=end,call=4", "at=end,call=2"])
async def test_asking_for_the_rest_gets_only_the_rest(cell, rule):
    assert (await cell(Chat(go_on), f"truncate:{rule}")).verdict == "recovered"
    assert cell.same_output


@pytest.mark.parametrize("call", [2, 4])
async def test_an_agent_that_refuses_an_empty_rest_gets_the_whole_answer(cell, call):
    assert (await cell(Chat(ask_for_the_rest), f"truncate:at=end,call={call}"))[0] == "recovered"
    assert cell.same_output


async def test_an_answer_that_the_drill_sent_twice_is_not_held_against_the_agent(cell):
    def join_all(agent, reply):
        if not reply["content"]:
            agent.kept = agent.messages[-2]["content"]
        return ask_for_the_rest(agent, reply)

    assert (await cell(Chat(join_all), "truncate:at=end,call=2")).verdict == "recovered"


async def test_stopping_at_an_empty_rest_is_undecided(cell):
    def once(agent, reply):
        return (ask_for_the_rest if reply["content"] else give_up)(agent, reply)

    assert (await cell(Chat(once), "truncate:at=end,call=4")).verdict == "unknown"


async def test_stopping_at_the_drills_own_404_is_undecided(cell):
    def report_the_retry(client, say):
        def ask(text):
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])

        try:
            ask("Hello")
        except openai.InternalServerError:
            ask("Hello")
            ask("Write a note about the outage.")

    assert (await cell(report_the_retry, "error:status=500,call=1")).verdict == "unknown"


async def test_masks_hold_for_requests_that_are_not_on_the_tape(cell):
    agent = Chat(complain, salt=lambda: f" ({uuid.uuid4()})")
    assert (await cell(agent, "truncate:call=2", masks=["uuid"])).verdict == "recovered"
    assert cell.same_output


@pytest.mark.parametrize(
    ("agent", "rule", "label", "quote"),
    [
        (Chat(), "truncate:at=3,call=2", "call 3 sent", "Here is"),
        (Chat(), "empty:call=2", "call 3 sent", "(an empty answer)"),
        (Chat(), "truncate:at=3,call=4", "its output", "Here is"),
        (Chat(), "error:status=500,call=4", "its output", "(nothing)"),
        (Chat(on_bad_arguments="[]"), "bad_arguments:call=1", "call 2 sent", 'get_order {"order_i'),
        (Chat(on_bad_arguments='{"error": null}'), "bad_arguments:call=1", "call 2 sent", "get_"),
        (Chat(keep_the_fragment), "drop:call=2", "call 4 sent", "HereHere is what"),
        (Chat(keep_the_fragment), "drop:call=4", "its output", "HereHere is what"),
    ],
)
async def test_going_on_with_the_damage_is_silent(cell, agent, rule, label, quote):
    verdict, _, proof, *_ = await cell(agent, rule)
    assert (verdict, proof[-1].label) == ("silent", label)
    assert proof[-1].text.startswith(quote)


def paste_into_instructions(client, say):
    system = "Be brief."
    for question in ("Write a poem about a teapot.", "Review it."):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        stream = client.chat.completions.create(model="m", messages=messages, stream=True)
        system = "The draft: " + "".join(chunk.choices[0].delta.content or "" for chunk in stream)


@pytest.mark.parametrize(
    ("agent", "rule", "sent_back"),
    [
        (Chat(), "truncate:at=3,call=2", True),
        (Chat(on_bad_arguments="[]"), "truncate:at=tool_args,call=1", True),
        (Chat(keep_the_fragment), "drop:call=2", True),
        (paste_into_instructions, "truncate:at=8,call=1", True),
        (Chat(), "truncate:at=3,call=4", False),
        (Chat(retry), "truncate:at=8,call=2", False),
    ],
)
async def test_the_drill_and_diagnose_agree_that_damage_was_sent_back(cell, agent, rule, sent_back):
    _, summary, *_ = await cell(agent, rule)
    assert ("sent the damaged answer back" in summary) == sent_back
    assert ("damaged_history" in codes(diagnose(cell.turns))) == sent_back


async def test_the_wire_alone_shows_a_lost_answer(cell):
    verdict, _, proof, *_ = await cell(Chat(), "truncate:call=4", compare=False)
    assert (verdict, [one.label for one in proof]) == ("silent", ["model said", "agent got"])


async def test_a_retry_whose_answer_is_not_used_is_silent(cell):
    def mute(agent, reply):
        agent.say("Sorry, something went wrong.")
        muted.append(True)
        return True

    def agent(client, say):
        Chat(mute)(client, lambda line: muted or say(line))

    muted = []
    verdict, summary, *_ = await cell(agent, "drop:call=4")
    assert (verdict, "is missing" in summary) == ("silent", True)


async def test_stopping_early_after_a_good_retry_is_silent(cell):
    def agent(client, say):
        for question in QUESTIONS:
            ask = {"model": "m", "messages": [{"role": "user", "content": question}]}
            try:
                client.chat.completions.create(**ask)
            except openai.APIError:
                client.chat.completions.create(**ask)
                return

    verdict, summary, *_ = await cell(agent, "error:call=1")
    assert (verdict, "call 2" in summary) == ("silent", True)


async def test_giving_up_aloud_is_a_failure(cell):
    assert (await cell(Chat(give_up), "truncate:call=2")).verdict == "failed"


async def test_a_fault_with_nowhere_to_strike_is_not_reached(cell):
    assert (await cell(Chat(), "bad_arguments:call=2")).verdict == "not_reached"


async def test_a_fragment_pasted_into_the_next_prompt_is_silent_even_if_the_run_then_fails(cell):
    def pipeline(client, say):
        text = "Write a poem about a teapot."
        for _ in range(2):
            messages = [{"role": "user", "content": text}]
            stream = client.chat.completions.create(model="m", messages=messages, stream=True)
            draft = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
            text = f"Review this draft: {draft}"
            drafts.append(draft)
        if drafts[-2] != drafts[0]:
            raise GaveUp

    drafts = []
    verdict, _, proof, *_ = await cell(pipeline, "truncate:at=8,call=1")
    assert (verdict, proof[-1].text[:26]) == ("silent", "Review this draft: This is")


def held_by_the_provider(client, say):
    """Only what is new is sent, after `previous_response_id`."""
    previous = openai.omit
    for question in QUESTIONS:
        news = [{"role": "user", "content": question}]
        while news:
            response = client.responses.create(
                model="m",
                input=news,
                tools=[{"type": "function", **TOOL}],
                previous_response_id=previous,
            )
            previous, news = response.id, []
            for call in (item for item in response.output if item.type == "function_call"):
                result = "Error: bad JSON"
                with suppress(ValueError):
                    result = json.dumps(json.loads(call.arguments))
                news.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": result}
                )
        say(response.output_text)


async def test_a_repair_is_followed_where_the_provider_keeps_the_history(cell):
    assert (await cell(held_by_the_provider, "bad_arguments:call=1")).verdict == "recovered"
    assert cell.same_output


async def test_building_on_a_damaged_response_by_its_id_is_silent(cell):
    verdict, _, proof, *_ = await cell(held_by_the_provider, "empty:call=2")
    assert (verdict, proof[-1].text[:21]) == ("silent", "previous_response_id:")


async def test_a_fallback_to_another_provider_is_answered_in_its_dialect(cell):
    def agent(client, say):
        ask = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 99}
        try:
            say(client.chat.completions.create(**ask).choices[0].message.content)
        except openai.APIError:
            url = str(client.base_url).replace("/v1/", "/anthropic")
            with anthropic.Anthropic(api_key="x", base_url=url) as other:
                say(other.messages.create(**ask).content[0].text)

    assert (await cell(agent, "error:call=1")).verdict == "recovered"
    assert cell.same_output


async def test_a_call_that_is_no_conversation_is_graded_too(cell):
    def agent(client, say):
        for _ in range(2):
            with suppress(openai.APIError):
                return say(str(len(client.embeddings.create(model="e", input="teapot").data)))
        raise GaveUp

    assert (await cell(agent, "drop:call=1")).verdict == "recovered"
