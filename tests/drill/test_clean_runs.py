"""The clean runs of a drill."""

import json
import sys

import pytest

from tapdeck.errors import TapdeckError
from tapdeck.options import Options
from tapdeck.server.app import Server
from tapdeck.server.settings import Settings
from tapdeck.store import Store
from tapdeck_inspector.drill.agent import DrilledAgent
from tapdeck_inspector.drill.clean_runs import CleanRuns
from tapdeck_inspector.drill.commands import Secrets
from tests.support.runs import completion, says


async def test_a_run_that_was_not_recorded_whole_is_not_graded(db, monkeypatch):
    monkeypatch.setattr(Server, "recording_problem", "2 calls could not be recorded")
    settings = Settings.load(Options("mock", db=db, tape="clean"))
    agent = DrilledAgent([sys.executable, "-c", ""], b"", settings, Secrets({}, ()))
    with (
        Store.open(db, write=True) as store,
        pytest.raises(TapdeckError, match="2 calls could not"),
    ):
        await CleanRuns(agent, store, 1, print).run()


def test_an_unknown_finish_reason_in_the_clean_run_is_noted(cli, agent, upstream):
    upstream.script = lambda peer: peer.reply(completion(says("It is"), "brand_new"))
    command = agent("ask()")
    done = cli("drill", f"--upstream={upstream.url}", "--fault=split", "--json", *command)
    assert "may still have failed" in json.loads(done.stdout)["notes"][0]
