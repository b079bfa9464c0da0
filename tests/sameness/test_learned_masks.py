"""A mask that `--learn` saves fits the next run's value, binds it, and hides nothing else."""

import json

import pytest

from tests.support.replaying import Replayer, call
from tests.support.runs import calls, result, user

GEMINI = "/v1/models/m:generateContent"


def masks_learned(recording, asked):
    tape = Replayer(recording, learn=True)
    tape.ask(asked, recording.request.target)
    return [mask for settings in tape.source.report.learned().values() for mask in settings.mask]


def as_text(text):
    return [user("Go"), asked := calls("f", id="call_1"), result(asked, text)]


def as_object(**fields):
    answered = {"functionResponse": {"name": "f", "response": fields}}
    asked = {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}
    return {"contents": [asked, {"role": "user", "parts": [answered]}]}


def test_a_mask_for_random_letters_hides_no_word():
    recording = call(as_text("code kq7x2m"))
    tape = Replayer(recording, mask=masks_learned(recording, as_text("code z9pw4t")))
    assert tape.ask(as_text("code review")) is None
    assert tape.ask(as_text("code abq1zz"))


@pytest.mark.parametrize("name", ["id", "ticket"])
@pytest.mark.parametrize("kind", [int, str])
def test_a_field_of_a_result_that_is_an_object_is_masked_by_its_name(name, kind):
    def asked(id, price=5):
        return as_object(**{name: kind(id), "price": kind(price)})

    answer = {"candidates": [{"content": {"parts": [{"text": "Close 1042"}]}}]}
    recording = call(asked(1042), [json.dumps(answer).encode()], target=GEMINI)
    tape = Replayer(recording, mask=masks_learned(recording, asked(2077)))
    assert tape.ask(asked(3001, price=6), GEMINI) is None
    assert tape.ask(asked(3001), GEMINI).text == "Close 3001"


@pytest.mark.parametrize("kind", [int, str])
def test_a_count_of_failures_in_an_object_is_not_learned(kind):
    recording = call(as_object(failed=kind(0)), target=GEMINI)
    assert masks_learned(recording, as_object(failed=kind(2))) == []
