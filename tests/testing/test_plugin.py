"""The pytest plugin, in suites of its own."""

import subprocess
import sys

import pytest

from tapdeck.store.writer import Writer

SUITE = """
import json, os, urllib.request
import pytest

def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    try:
        return json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]["content"]
    except OSError:
        return "Hello."  # an agent that swallows errors

@pytest.mark.tapdeck
@pytest.mark.parametrize("name", ["ann", "a/b", "a b"])
def test_greets(name):
    assert ask(os.environ.get("WORD", "Hi") + name) == "Hello."
"""
PLUGIN = ("-p", "tapdeck.testing.plugin")


@pytest.fixture
def suite(pytester, upstream, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    pytester.makepyfile(test_agent=SUITE)
    return pytester


def test_a_marked_test_records_on_request_and_otherwise_only_replays(suite, upstream, monkeypatch):
    missing = suite.runpytest(*PLUGIN)
    missing.assert_outcomes(errors=3)
    assert ("--tapdeck-record" in missing.stdout.str(), upstream.requests) == (True, [])

    suite.runpytest(*PLUGIN, "--tapdeck-record").assert_outcomes(passed=3)
    tapes = sorted((suite.path / "tapes" / "test_agent").iterdir())
    assert (len(tapes), tapes[-1].name) == (3, "test_greets-ann.tape")

    suite.runpytest_subprocess(*PLUGIN, "-p", "xdist.plugin", "-n", "2").assert_outcomes(passed=3)
    monkeypatch.setenv("WORD", "Yo")
    changed = suite.runpytest(*PLUGIN, "-k", "ann")
    changed.assert_outcomes(failed=1)
    changed.stdout.fnmatch_lines(["*differs in messages?0?.content", '*"Hiann"', '*"Yoann"'])
    assert len(upstream.requests) == 3


def test_a_failing_test_leaves_its_tape_alone(suite, upstream):
    upstream.script = lambda peer: peer.reply(b'{"choices":[{"message":{"content":"No."}}]}')
    suite.runpytest(*PLUGIN, "--tapdeck-record", "-k", "ann").assert_outcomes(failed=1)
    assert not (suite.path / "tapes").exists()


def test_teardown_is_on_the_tape_and_a_failing_unittest_writes_none(suite):
    suite.makepyfile(
        test_other="""
        import pytest, unittest
        from test_agent import ask

        @pytest.fixture
        def farewell():
            yield
            ask("Bye")

        @pytest.mark.tapdeck("bye.tape")
        def test_bye(farewell):
            pass

        @pytest.mark.tapdeck("failed.tape")
        class Old(unittest.TestCase):
            def test_fails(self):
                self.assertEqual(ask("Hi"), "No.")
        """
    )
    suite.runpytest(*PLUGIN, "--tapdeck-record", "test_other.py").assert_outcomes(
        passed=1, failed=1
    )
    assert [path.name for path in suite.path.glob("*.tape")] == ["bye.tape"]
    assert "Bye" in (suite.path / "bye.tape").read_text()


def test_the_fixture_alone_is_the_mock_with_faults_and_calls(suite, upstream):
    suite.makepyfile(
        test_other="""
        from test_agent import ask

        def test_it(tapdeck):
            tapdeck.add_fault("error:status=503,times=1")
            ask("Hi")
            assert "mock" in ask("Hi")
            assert [turn.call.status for turn in tapdeck.calls] == [503, 200]
        """
    )
    suite.runpytest(*PLUGIN, "test_other.py").assert_outcomes(passed=1)
    assert upstream.requests == []


def test_markers_add_up_over_the_config_file(suite, monkeypatch):
    monkeypatch.delenv("TAPDECK_CONFIG")
    suite.makefile(".toml", tapdeck='redact = "apple"\nseed = 1\nupstream = "mock"')
    suite.makepyfile(
        test_other="""
        import pytest
        from test_agent import ask

        pytestmark = pytest.mark.tapdeck("one.tape", redact="banana", seed=2)

        @pytest.mark.tapdeck(redact=["cherry"], seed=3)
        class TestFruit:
            @pytest.mark.tapdeck(redact="damson", seed=4)
            def test_it(self, tapdeck):
                assert ask("apple banana cherry damson elder") == "Hello."
                assert tapdeck.seed == 4
        """
    )
    result = suite.runpytest(
        *PLUGIN, "--tapdeck-record", "-W", "error::UserWarning", "test_other.py"
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["tapdeck: *line 3: skipped upstream*"])
    assert "[REDACTED:tapdeck] " * 4 + "elder" in (suite.path / "one.tape").read_text()


def test_no_tape_is_written_if_recording_broke(suite, monkeypatch):
    monkeypatch.setattr(Writer, "_catch_up", lambda self: 1 / 0)
    result = suite.runpytest(*PLUGIN, "--tapdeck-record", "-k", "ann")
    result.assert_outcomes(passed=1, errors=1)
    assert "would be incomplete" in result.stdout.str()
    assert not (suite.path / "tapes").exists()


def test_the_plugin_is_registered_and_loads_nothing_else(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tapdeck")
    code = "import pytest, sys; before = set(sys.modules); import tapdeck.testing.plugin\n"
    code += "print(*set(sys.modules) - before)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    ours = {
        name
        for name in loaded
        if name.partition(".")[0].lstrip("_") not in {*sys.stdlib_module_names, "blake2"}
    }
    assert ours == {"tapdeck", "tapdeck.testing", "tapdeck.testing.plugin"}
