import itertools
import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from tapdeck.wire.history import History
from tapdeck.wire.model import Message, Prompt, Reply, ToolCall
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads import HANDOFF, Place, Threads

SUMMARY = "The user wants a flight to Oslo on Friday, and has already chosen seat 14A."


def user(text):
    return Message("user", text)


def said(text):
    return Message("assistant", text)


def calls(name, id="call_1", arguments="{}"):
    return Message("assistant", tool_calls=(ToolCall(id, name, arguments),))


def result(text, id="call_1"):
    return Message("tool", text, tool_call_id=id)


def prompt(messages, instructions="Help.", **fields):
    return Prompt(instructions=instructions, history=History().extend(messages), **fields)


class Wire:
    """Numbers calls from 1 and keeps a clock that ticks at each event."""

    def __init__(self, **options):
        self.threads, self.ids, self.clock = (
            Threads(**options),
            itertools.count(1),
            itertools.count(),
        )

    def start(self, messages, retry_count=None, **fields):
        self.id = next(self.ids)
        asked = prompt(messages, **fields)
        headers = () if retry_count is None else (("X-Stainless-Retry-Count", str(retry_count)),)
        return self.threads.place(self.id, asked, next(self.clock), headers)

    def end(self, id, answer, response_id=None):
        reply = Reply(answer, response_id=response_id) if answer else Reply()
        self.threads.answer(id, reply, Outcome.OK if answer else Outcome.DROPPED, next(self.clock))

    def call(self, messages, answer, response_id=None, **fields):
        """A whole call, which fails if the answer is None."""
        place = self.start(messages, **fields)
        self.end(self.id, answer, response_id)
        return place


def test_a_call_that_sends_an_answer_back_continues_it():
    wire = Wire()
    assert wire.call([user("hi")], calls("look")) == Place(1, None, None)
    assert wire.call([user("other")], said("yes")) == Place(2, None, None)
    assert wire.call([user("hi"), calls("look"), result("x")], said("ok")) == Place(1, 1, None)


def test_an_answer_may_come_back_as_several_messages():
    wire = Wire()
    both = (ToolCall("a", "f", '{"x": 1}'), ToolCall("b", "g", "{}"))
    wire.call([user("hi")], Message("assistant", "Looking.", "hm", both))
    echo = [said("Looking."), calls("f", "a", '{"x":1}'), calls("g", "b")]
    assert wire.start([user("hi"), *echo, result("1", "a"), result("2", "b")]).parent == 1


def test_an_answer_may_come_back_a_chunk_to_a_message():
    wire = Wire()
    wire.call([user("hi")], said("Hello world."))
    wire.call([user("hi")], said("Hello there."))
    assert wire.start([user("hi"), said("Hello wo"), said("rld."), user("go")]).parent == 1


def test_runs_that_begin_alike_are_told_apart_by_their_answers():
    wire = Wire()
    for answer in (said("a"), said("b"), calls("f", "x"), calls("f", "y")):
        assert wire.call([user("hi")], answer).parent is None
    assert wire.start([user("hi"), said("a"), user("go")]).parent == 1
    assert wire.start([user("hi"), calls("f", "x"), result("r", "x")]).parent == 3


def test_identical_runs_each_take_a_parent_that_is_still_open():
    wire = Wire()
    wire.call([user("hi")], said("a"))
    wire.call([user("hi")], said("a"))
    second = [user("hi"), said("a"), user("go")]
    assert {wire.call(second, said("b")).parent for _ in range(2)} == {1, 2}


def test_asking_again_from_an_earlier_answer_is_a_branch():
    wire = Wire()
    wire.call([user("hi")], said("a"))
    wire.call([user("hi"), said("a"), user("left")], said("b"))
    assert wire.call([user("hi"), said("a"), user("right")], said("c")) == Place(1, 1, None)
    assert wire.call([user("hi"), said("a"), user("right")], said("d")) == Place(1, 1, None)


def test_the_same_request_after_a_failure_is_a_retry_with_no_header():
    wire = Wire()
    wire.call([user("hi")], None)
    assert wire.call([user("hi")], None) == Place(1, None, 1)
    assert wire.call([user("hi")], said("a"), model="fallback") == Place(1, None, 2)
    assert wire.call([user("hi")], said("a")) == Place(4, None, None)


def test_a_retry_is_not_taken_for_another_run_that_got_the_same_answer():
    wire = Wire()
    wire.call([user("one"), user("go")], said("ok"))
    wire.call([user("one"), user("go"), said("ok"), user("more")], None)
    wire.call([user("two"), user("go")], said("ok"))
    assert wire.start([user("one"), user("go"), said("ok"), user("more")]) == Place(1, 1, 2)


def test_an_empty_answer_counts_as_a_failed_attempt():
    wire = Wire()
    wire.call([user("hi")], said(""))
    assert wire.start([user("hi")]).retry_of == 1


def test_a_failure_that_came_after_the_request_began_was_not_retried_by_it():
    threads = Threads()
    threads.place(1, prompt([user("hi")]), 0)
    threads.answer(1, Reply(), Outcome.DROPPED, 5)
    assert threads.place(2, prompt([user("hi")]), 4) == Place(2, None, None)
    assert threads.place(3, prompt([user("hi")]), 5000) == Place(3, None, None)


def test_a_retry_header_marks_a_retry_of_a_call_that_has_not_ended():
    wire = Wire()
    wire.start([user("hi")], retry_count=0)
    assert wire.start([user("hi")], retry_count=0).retry_of is None
    assert {wire.start([user("hi")], retry_count=1).retry_of for _ in range(2)} == {1, 2}


def test_a_step_sent_again_with_less_history_is_a_retry():
    wire = Wire()
    wire.call([user("hi")], calls("f"))
    wire.call([user("hi"), calls("f"), result("r")], None)
    assert wire.start([user("(cut)"), calls("f"), result("r")]) == Place(1, 1, 2)


def test_a_partial_answer_that_the_agent_accepts_is_continued():
    wire = Wire()
    wire.start([user("hi")])
    wire.threads.answer(1, Reply(said("Hello wor")), Outcome.DROPPED, 0.5)
    assert wire.start([user("hi"), said("Hello wor"), user("and?")]) == Place(1, 1, None)


def test_the_next_request_may_come_before_its_parent_has_been_answered():
    wire = Wire()
    wire.call([user("hi")], said("other"))
    wire.start([user("hi")])
    assert wire.start([user("hi"), said("a"), user("go")]).parent == 2


def test_an_answer_that_was_altered_or_left_out_still_threads():
    wire = Wire()
    wire.call([user("hi")], said("<think>hm</think>a"))
    assert wire.call([user("hi"), said("a"), user("go")], said("not json")).parent == 1
    assert wire.start([user("hi"), said("a"), user("go"), user("JSON, please")]).parent == 2


def test_an_answer_that_the_agent_made_up_is_passed_over():
    wire = Wire()
    wire.call([user("hi")], said("a"))
    history = [user("hi"), said("a"), user("go"), calls("memory"), result("notes")]
    assert wire.start(history).parent == 1


def test_shared_examples_do_not_join_conversations():
    wire = Wire()
    examples = [user("Lovely!"), said("positive")]
    for id, review in enumerate(["Great.", "Superb.", "Fine."], 1):
        assert wire.call([*examples, user(review)], said("positive")) == Place(id, None, None)


def test_a_handoff_keeps_the_conversation():
    wire = Wire()
    wire.call([user("hi")], calls("transfer_to_billing"))
    history = [user("hi"), calls("transfer_to_billing"), result("{}")]
    assert wire.start(history, instructions="Bill.") == Place(1, 1, None)


def test_a_handoff_is_followed_through_a_filtered_or_folded_history():
    wire = Wire()
    wire.call([user("hi")], calls("look"))
    wire.call([user("hi"), calls("look"), result("r")], calls("transfer_to_billing", "call_2"))
    assert wire.call([user("hi")], calls("transfer_to_tax", "c3"), instructions="Bill.").parent == 2
    folded = said('So far: {"call_id": "c3", "name": "transfer_to_tax"}')
    assert wire.start([folded], instructions="Tax.") == Place(1, 3, None)


def test_response_ids_thread_calls_that_hold_only_what_is_new():
    wire = Wire()
    wire.call([user("hi")], calls("f"), "resp_1")
    wire.call([user("hi")], calls("f"), "resp_2")
    assert wire.call([result("r")], None, previous_response_id="resp_1") == Place(1, 1, None)
    assert wire.call([result("r")], said("b"), previous_response_id="resp_2") == Place(2, 2, None)
    assert wire.start([result("r")], previous_response_id="resp_1") == Place(1, 1, 3)
    assert wire.start([user("go")], previous_response_id="not_yet_read") == Place(1, 5, None)


def test_calls_that_resume_responses_from_elsewhere_stay_apart():
    wire = Wire()
    wire.start([user("go")], previous_response_id="old_1")
    assert wire.start([user("go")], previous_response_id="old_2") == Place(2, None, None)


def test_a_conversation_that_the_provider_keeps_threads_by_its_id():
    wire = Wire()
    wire.call([user("hi")], said("a"), server_conversation="conv_1")
    wire.call([user("hi")], said("a"), server_conversation="conv_2")
    assert wire.call([user("go")], None, server_conversation="conv_1") == Place(1, 1, None)
    assert wire.start([user("go")], server_conversation="conv_1") == Place(1, 1, 3)


@given(window=st.integers(2, 7), keep_first=st.booleans(), tools=st.booleans())
@settings(max_examples=25)
def test_a_sliding_window_stays_one_conversation(window, keep_first, tools):
    wire, history = Wire(), [user("task")]
    for n in range(1, 12):
        answer = calls("step", f"call_{n}") if tools else said(f"answer {n}")
        sent = history[-window:]
        if keep_first and len(history) > window:
            sent = [history[0], *sent]
        assert wire.call(sent, answer) == Place(1, n - 1 or None, None)
        history += [answer, result("same", f"call_{n}") if tools else user(f"question {n}")]


def test_old_tool_results_may_be_cleared():
    wire = Wire()
    wire.call([user("hi")], calls("f", "a"))
    wire.call([user("hi"), calls("f", "a"), result("long", "a")], calls("g", "b"))
    cleared = [user("hi"), calls("f", "a"), result("[cleared]", "a"), calls("g", "b")]
    assert wire.start([*cleared, result("r", "b")]).parent == 2


def test_an_agent_that_starts_again_from_a_summary_stays_in_its_conversation():
    wire = Wire()
    wire.call([user("hi")], said("a"))
    wire.call([user("hi"), said("a"), user("Sum up.")], said(SUMMARY))
    assert wire.start([user(f"Translate: {SUMMARY}")], instructions="Translate.").parent is None
    assert wire.start([user(f"So far:\n{SUMMARY}\nGo on.")]) == Place(1, 2, None)


def test_a_summary_may_come_from_another_agent_and_go_in_the_instructions():
    wire = Wire()
    last = "Seat 14A is yours; shall I book the flight to Oslo now?"
    wire.call([user("hi")], said("a"))
    wire.call([user("hi"), said("a"), user("14A")], said(last))
    summariser = wire.call([user(f"AI: {last}")], said(SUMMARY), instructions="Sum up.")
    assert summariser == Place(3, None, None)
    assert wire.start([user("yes")], instructions=f"Help.\n{SUMMARY}") == Place(1, 2, None)


def test_a_restored_call_can_be_continued_and_retried():
    threads = Threads()
    history = [user("hi"), said("a"), user("go")]
    threads.restore(7, prompt(history), Place(3, 3, None), 0)
    threads.answer(7, Reply(), Outcome.DROPPED, 1)
    assert threads.place(8, prompt(history), 2) == Place(3, 3, 7)


def test_memory_stops_growing():
    wire, sizes = Wire(capacity=50), []
    tracemalloc.start()
    for batch in range(3):
        for n in range(300):
            wire.call([user(f"{batch} {n}")], said(f"{batch} {n}") if n % 2 else None, f"r{n}")
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] < sizes[0] * 1.5


@given(st.randoms(use_true_random=False))
@settings(max_examples=25)
def test_runs_with_one_opening_come_apart_however_they_interleave(random):
    wire = Wire()
    places = {name: [] for name in "abcd"}

    def run(name):
        history = [user("hi")]
        for n in range(4):
            answer = calls("step", f"{name}{n}")
            for attempt in range(random.choice([1, 1, 2]) if n else 1, 0, -1):
                place = wire.start(history)
                places[name].append((id := wire.id, place))
                yield
                wire.end(id, answer if attempt == 1 else None)
                yield
            history += [answer, result(name, f"{name}{n}")]

    running = [run(name) for name in places]
    while running:
        if next(chosen := random.choice(running), "done"):
            running.remove(chosen)
    for own in places.values():
        assert {place.conversation for _, place in own} == {own[0][0]}


def test_a_batch_with_examples_stays_apart_though_an_answer_equals_an_example():
    label = said('{"sentiment": "positive", "confidence": "high"}')
    wire = Wire()
    places = [wire.call([user("Great!"), label, user(text)], label) for text in "abc"]
    assert places == [Place(id, None, None) for id in (1, 2, 3)]


def test_a_tool_that_only_begins_like_a_handoff_is_none():
    names = ("transfer_to_billing", "transfer_to____", "transfer_tokens", "handoff_tool")
    assert [bool(HANDOFF.match(name)) for name in names] == [True, True, False, False]


def test_an_answer_that_was_begun_for_the_model_comes_back_whole():
    wire = Wire()
    for opening in ("[", "{", "{"):
        assert wire.call([user("q"), said(opening)], said('"a": 1}')).parent is None
    assert wire.start([user("q"), said('{"a": 1}'), user("more"), said("{")]).parent == 3


def test_runs_that_end_each_request_with_a_reminder_are_not_swapped():
    wire = Wire()
    for question in "ab":
        wire.call([user(question), user("It is 10:01.")], calls("look"))
    rest = [calls("look"), result("x"), user("It is 10:02.")]
    assert [wire.start([user(question), *rest]).parent for question in "ab"] == [1, 2]
