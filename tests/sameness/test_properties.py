"""Seeded random runs: a renaming replays, any other change misses, and none swaps answers."""

import json
import random
import re
import string
import uuid
from datetime import timedelta

import pytest

from tapdeck.wire.sameness.ids import are_random, random_pairs
from tapdeck.wire.sameness.surroundings import Surroundings
from tests.support.replaying import THEN, Replayer, call
from tests.support.runs import calls, result, says, user

SEEDS = range(40)
WORDS = "refund order never always paid shipped customer urgent 12 250 7.5 404 in of to".split()  # noqa: SIM905
BASE62 = string.ascii_letters + string.digits
IDS = [
    lambda rng: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    lambda rng: "tkt_" + rng.randbytes(6).hex(),
    lambda rng: rng.randbytes(32).hex(),
    lambda rng: "".join(rng.choices(BASE62, k=16)),
    lambda rng: "cus_" + "".join(rng.choices(string.ascii_lowercase + string.digits, k=14)),
    lambda rng: "".join(rng.choices(BASE62 + "_-", k=21)),
]
DATES = ["%Y-%m-%d", "%A, %B %d, %Y", "%d %b %Y", "%m/%d/%Y", "%Y年%m月%d日", "%Y-%m-%dT%H:%M:%SZ"]


class Run:
    """One run of an agent. `shape` decides what it says, and `seed` its volatile values."""

    def __init__(self, shape, seed, now):
        plan, rng = random.Random(shape), random.Random(seed)
        home = (
            rng.choice(["/home/", "/Users/", "/tmp/ci.1/"])
            + rng.choice(["ann", "bo_b", "c d"])
            + str(seed)
        )
        work = f"{home}/{rng.choice(['shop', 'src/my_shop.v2'])}"
        self.now, self.here = now, Surroundings({"working": work, "home": home}, "", 0)
        makers = [
            lambda: plan.choice(IDS)(rng),
            lambda: now.strftime(plan.choice(DATES)),
            lambda: f"{work}/{plan.choice(['a.py', 'tests/b.py'])}",
            lambda: f"localhost:{rng.randrange(1024, 65536)}",
        ]
        self.values = []

        def text(fresh):
            self.values += [plan.choice(makers)() for _ in range(fresh)]
            parts = [*plan.choices(WORDS, k=6), *plan.choices(self.values, k=2 - min(fresh, 2))]
            return " ; ".join([*parts, *self.values[len(self.values) - fresh :]])

        messages, self.turns = [{"role": "system", "content": text(2)}, user(text(1))], []
        for turn in range(plan.randint(1, 4)):
            asked = calls("act", {"on": text(0)}, id=f"call_{turn}")
            self.turns.append((messages, asked))
            output = json.dumps({"out": text(2), "duration_ms": rng.randrange(999)})
            messages = [*messages, asked, result(asked, output)]
        self.turns.append((messages, says(text(0))))


def two_runs(seed):
    later = THEN + timedelta(seconds=random.Random(seed).randrange(400 * 86_400))
    old, new = Run(seed, 2 * seed, THEN), Run(seed, 2 * seed + 1, later)
    tape = Replayer(*(call(*turn) for turn in old.turns), now=later, there=old.here, here=new.here)
    return tape, new


@pytest.mark.parametrize("seed", SEEDS)
def test_renaming_every_volatile_value_replays_and_gives_todays_answers(seed):
    tape, run = two_runs(seed)
    for messages, answer in run.turns:
        served = tape.ask(messages)
        assert served, tape.miss
        wanted = [json.loads(one["function"]["arguments"]) for one in answer.get("tool_calls", ())]
        assert ([one.parsed for one in served.tool_calls], served.text) == (
            wanted,
            answer["content"] or "",
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_changing_any_other_word_or_number_misses(seed):
    (tape, run), rng = two_runs(seed), random.Random(seed)
    *before, (messages, _) = run.turns[: rng.randint(1, len(run.turns))]
    assert all(tape.ask(earlier) for earlier, _ in before)
    text = json.dumps(messages)
    places = [
        found for found in re.finditer(r'(?:(?<=; )|(?<="))[\w.]+(?= ;)', text) if found[0] in WORDS
    ]
    for place in rng.sample(places, 5):
        other = rng.choice([word for word in WORDS if word != place[0]])
        assert tape.ask(json.loads(text[: place.start()] + other + text[place.end() :])) is None
    assert tape.ask(messages)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("mask", [(), (r"(?<=Summarise )\S+",)])
def test_concurrent_requests_that_differ_only_in_an_id_never_swap_answers(seed, mask):
    rng = random.Random(seed)
    make = IDS[seed % len(IDS)]
    old = [make(rng) for _ in range(12)]
    new = [id if rng.random() < 0.5 else make(rng) for id in old]
    listed = seed >= len(IDS)
    recordings = [call(f"Summarise {id}", f"Summary {n}") for n, id in enumerate(old)]
    tape = Replayer(call(f"Plan {old}"), *recordings, gap=0, mask=mask)
    assert not listed or tape.ask(f"Plan {new}")
    for n in rng.sample(range(12), 12):
        served = tape.ask(f"Summarise {new[n]}")
        if listed or new[n] == old[n]:
            assert served.text == f"Summary {n}"
        else:
            assert served is None


@pytest.mark.parametrize(
    "pair", [("北京天气怎么样", "上海明天下雨吗"), ("zażółćgęślą", "þrýstingsmæ")]
)
def test_words_in_another_alphabet_are_not_random(pair):
    assert not are_random(*pair)


@pytest.mark.parametrize("make", IDS[1:])
def test_hardly_any_pair_of_random_ids_is_taken_for_words(make):
    rng = random.Random(1)
    assert sum(random_pairs(make(rng), make(rng)) is None for _ in range(2000)) <= 2
