"""The pytest plugin, in suites of its own."""

import subprocess
import sys
from textwrap import dedent

import pytest

from tapdeck import prices
from tapdeck.sources.tape.misses import Miss, for_tool, with_keywords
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


@pytest.fixture(scope="module", autouse=True)
def price_table():
    """pytester forgets what each of its runs imports, and this would take most of each."""
    prices.preload()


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

    before = tapes[-1].read_bytes()
    again = suite.runpytest(*PLUGIN, "--tapdeck-record", "-k", "ann")
    again.stdout.fnmatch_lines(["unchanged  tapes/test_agent/test_greets-ann.tape"])
    assert tapes[-1].read_bytes() == before

    tapes[0].unlink()
    spread = suite.runpytest(*PLUGIN, "-pxdist.plugin", "-n2", "--tapdeck-mode=failed")
    spread.assert_outcomes(passed=3)
    spread.stdout.fnmatch_lines(["*= tapes: 1 written =*"])
    monkeypatch.setenv("WORD", "Yo")
    changed = suite.runpytest(*PLUGIN, "-k", "ann")
    changed.assert_outcomes(failed=1)
    changed.stdout.fnmatch_lines(["*differs in messages?0?.content", '*"Hiann"', '*"Yoann"'])
    assert len(upstream.requests) == 5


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
    suite.runpytest(*PLUGIN, "test_other.py", "-k", "bye").assert_outcomes(passed=1, warnings=0)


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


def write_suite(suite, source):
    suite.makepyfile(
        test_other="import os, pytest, unittest\nfrom test_agent import ask\n" + dedent(source)
    )
    return lambda *options: suite.runpytest(*PLUGIN, "test_other.py", *options)


def test_missing_records_only_the_tests_that_have_no_tape(suite, upstream, monkeypatch):
    suite.runpytest(*PLUGIN, "--tapdeck-record", "-k", "ann")
    monkeypatch.setenv("WORD", "Yo")
    result = suite.runpytest(*PLUGIN, "--tapdeck-mode=missing")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*= tapes: 2 written =*", "written *test_greets-a-b-*.tape*"])
    assert len(upstream.requests) == 3


def test_failed_runs_a_test_afresh_only_if_its_replay_fails(suite, upstream, monkeypatch):
    run = write_suite(
        suite,
        """
        pytestmark = pytest.mark.tapdeck

        @pytest.fixture
        def basket(request):
            print(request.node.name, file=open("runs", "a"), flush=True)
            return []

        def test_steady(basket):
            ask("Hi")

        class TestChanging:
            def test_method(self, basket):
                assert (basket, vars(self)) == ([], {})
                self.used = basket.append(ask(os.environ["WORD"]))

        class Old(unittest.TestCase):
            def test_case(self):
                ask(os.environ["WORD"])

        def test_parts(subtests):
            for word in ("Hi", os.environ["WORD"]):
                with subtests.test():
                    ask(word)
        """,
    )
    monkeypatch.setenv("WORD", "One")
    run("--tapdeck-mode=failed").assert_outcomes(passed=4)
    monkeypatch.setenv("WORD", "Two")
    result = run("--tapdeck-mode=failed")
    assert (result.ret, result.parseoutcomes()["passed"], len(upstream.requests)) == (0, 4, 5 + 4)
    runs = (suite.path / "runs").read_text().split()
    assert (runs.count("test_steady"), runs.count("test_method")) == (2, 3)
    result.stdout.fnmatch_lines(["*= tapes: 3 written =*"])
    run().assert_outcomes(passed=4)


@pytest.mark.parametrize("where", ["body", "subtest", "teardown"])
def test_a_test_that_fails_anywhere_never_replaces_its_tape(suite, monkeypatch, where):
    run = write_suite(
        suite,
        """
        @pytest.fixture
        def checked():
            yield
            assert os.environ["FAIL"] != "teardown"

        @pytest.mark.tapdeck("one.tape")
        def test_it(checked, subtests):
            ask(os.environ["FAIL"])
            with subtests.test():
                assert os.environ["FAIL"] != "subtest"
            assert os.environ["FAIL"] != "body"
        """,
    )
    monkeypatch.setenv("FAIL", "nowhere")
    run("--tapdeck-record")
    before = (suite.path / "one.tape").read_bytes()
    monkeypatch.setenv("FAIL", where)
    result = run("--tapdeck-mode=failed")
    assert (result.ret, (suite.path / "one.tape").read_bytes()) == (1, before)
    result.stdout.fnmatch_lines(["not saved  one.tape (the test did not pass)"])


def test_a_test_whose_calls_go_past_the_proxy_fails_and_keeps_its_tape(suite, monkeypatch):
    run = write_suite(
        suite,
        """
        EARLY = os.environ["OPENAI_BASE_URL"]

        @pytest.mark.tapdeck("one.tape")
        def test_it():
            if os.environ.get("EARLY"):
                os.environ["OPENAI_BASE_URL"] = EARLY
            ask("Hi")
        """,
    )
    run("--tapdeck-record").assert_outcomes(passed=1)
    before = (suite.path / "one.tape").read_bytes()
    monkeypatch.setenv("EARLY", "1")
    for options in ([], ["--tapdeck-record"]):
        result = run(*options)
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["no calls arrived*at import*"])
    assert (suite.path / "one.tape").read_bytes() == before


def test_what_was_not_used_is_a_warning_unless_strict(suite, monkeypatch):
    run = write_suite(
        suite,
        """
        @pytest.mark.tapdeck("one.tape", strict=bool(os.environ.get("STRICT")))
        def test_unused():
            for word in os.environ["WORDS"].split():
                ask(word)

        def test_unfired(tapdeck):
            tapdeck.add_fault("error:call=9")
            ask("Hi")
        """,
    )
    monkeypatch.setenv("WORDS", "One Two")
    run("--tapdeck-record")
    monkeypatch.setenv("WORDS", "One")
    result = run("-W", "error::UserWarning")
    result.assert_outcomes(passed=2, warnings=2)
    result.stdout.fnmatch_lines(["*1 recording left unused:", "*error:call=9 never fired*"])
    monkeypatch.setenv("STRICT", "1")
    run().assert_outcomes(passed=1, failed=1)
    monkeypatch.delenv("TAPDECK_CONFIG")
    suite.makefile(".toml", tapdeck="strict = true")
    assert run("-k", "unfired").ret == 1


def test_a_miss_is_not_excused_by_xfail(suite):
    source = '@pytest.mark.tapdeck("one.tape")\ndef test_it():\n    assert ask("Hi")'
    write_suite(suite, source)("--tapdeck-record")
    changed = "@pytest.mark.xfail\n" + source.replace('"Hi")', '"Other") == 1')
    assert write_suite(suite, changed)().ret == 1


def test_offline_cannot_be_combined_with_recording(suite):
    result = suite.runpytest(*PLUGIN, "--tapdeck-offline", "--tapdeck-mode=missing")
    assert result.ret == pytest.ExitCode.USAGE_ERROR


def test_what_a_replay_learns_is_a_warning(suite):
    source = '@pytest.mark.tapdeck("one.tape")\ndef test_it():\n    ask("job 1")'
    write_suite(suite, source)("--tapdeck-record")
    changed = source.replace("job 1", "job 2").replace('tape")', 'tape", learn=True)')
    result = write_suite(suite, changed)()
    result.assert_outcomes(passed=1, warnings=1)
    result.stdout.fnmatch_lines(["*call 1 differs in *: learned*"])


def test_offline_fails_a_test_that_swallows_a_refusal(suite, upstream):
    source = '@pytest.mark.tapdeck("one.tape", on_miss="live")\ndef test_it():\n    ask("Hi")'
    write_suite(suite, source)("--tapdeck-record")
    result = write_suite(suite, source.replace("Hi", "Other"))("--tapdeck-offline")
    assert (result.ret, len(upstream.requests)) == (1, 1)


def test_a_skipped_subtest_does_not_stop_a_test_from_being_saved_and_judged(suite):
    source = """
        @pytest.mark.tapdeck("one.tape")
        def test_it(subtests):
            with subtests.test():
                pytest.skip()
            ask("Hi")
        """
    write_suite(suite, source)("--tapdeck-record")
    assert "no calls arrived" in write_suite(suite, source.replace('ask("Hi")', ""))().stdout.str()


def test_a_swallowed_failure_of_the_provider_never_replaces_a_good_tape(suite, upstream):
    run = write_suite(suite, '@pytest.mark.tapdeck("one.tape")\ndef test_it():\n    ask("Hi")')
    run("--tapdeck-record")
    before = (tape := suite.path / "one.tape").read_bytes()
    upstream.script = lambda peer: peer.reply(b'{"error": {"message": "Bad key."}}', status=401)
    result = run("--tapdeck-record")
    assert (result.ret, tape.read_bytes()) == (1, before)
    result.stdout.fnmatch_lines(["*one.tape was kept*(HTTP 401)*"])
    tape.unlink()
    run("--tapdeck-record").stdout.fnmatch_lines(["written *(new; *a failed call: HTTP 401)"])
    run("--tapdeck-record").assert_outcomes(passed=1)


def test_an_expected_failure_gets_a_first_tape_and_keeps_it(suite):
    source = """
        @pytest.mark.xfail
        @pytest.mark.tapdeck("one.tape")
        def test_it():
            assert ask("Hi") == "Bye."
        """
    run = write_suite(suite, source)
    run("-W", "default").stdout.fnmatch_lines(["*tapdeck: there is no tape*"])
    run("--tapdeck-record").stdout.fnmatch_lines(["written *one.tape*"])
    run = write_suite(suite, source.replace("Hi", "Yo"))
    run("--tapdeck-record").stdout.fnmatch_lines(["not saved *delete the file*"])
    write_suite(suite, source.replace("Bye", "Hello"))().assert_outcomes(xpassed=1)


def test_an_empty_tape_is_a_warning_on_every_run(suite):
    run = write_suite(suite, "@pytest.mark.tapdeck\ndef test_it():\n    pass")
    for options in (["--tapdeck-record"], []):
        run(*options).stdout.fnmatch_lines(["*no calls arrived, and the tape is empty*"])


def test_a_store_that_is_kept_adds_no_earlier_calls_to_a_test(suite):
    source = """
        @pytest.mark.tapdeck("one.tape", db="kept.db")
        def test_it(tapdeck):
            ask("Hi")
            assert len(tapdeck.calls) == 1
        """
    run = write_suite(suite, source)
    run("--tapdeck-record")
    run("--tapdeck-record").stdout.fnmatch_lines(["unchanged *one.tape"])


def test_a_test_that_overwrites_the_tape_of_another_is_named(suite):
    source = """
        @pytest.mark.tapdeck("one.tape")
        @pytest.mark.parametrize("word", ["One", "Two"])
        def test_it(word):
            ask(word)
        """
    run = write_suite(suite, source)
    run("--tapdeck-record", "-k", "One")
    run("--tapdeck-record").stdout.fnmatch_lines(["2 tests recorded one.tape*"])


def test_a_late_hook_can_add_the_marker(suite):
    suite.makeconftest(
        """
        import pytest

        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(items):
            for item in items:
                item.add_marker("tapdeck")
        """
    )
    write_suite(suite, 'class TestA:\n    def test_it(self):\n        ask("Hi")')(
        "--tapdeck-record"
    )
    assert [path.name for path in suite.path.rglob("*.tape")] == ["TestA.test_it.tape"]


def test_a_miss_is_shown_once_with_advice_that_works_on_the_marker(suite):
    source = '@pytest.mark.tapdeck("one.tape")\ndef test_it():\n    ask("job 1"), ask("job 1")'
    write_suite(suite, source)("--tapdeck-record")
    shown = write_suite(suite, source.replace("job 1", "Other"))("-rN").stdout.str()
    assert (shown.count("replay miss for"), "--on-miss" in shown) == (1, False)
    assert "on_miss='live'" in shown

    changed = source.replace("job 1", "job 2")
    shown = write_suite(suite, changed)("-rN").stdout.str()
    keywords = shown.partition("add learn=True to save this, or match it anyway: ")[2].split("\n")[
        0
    ]
    (suite.path / "advice.py").write_text(f"OPTIONS = dict({keywords})")
    followed = "from advice import OPTIONS\n" + changed.replace('tape")', 'tape", **OPTIONS)')
    write_suite(suite, followed)().assert_outcomes(passed=1)


@pytest.mark.parametrize("name", ["refund", "it's --learn"])
def test_a_tools_miss_names_the_markers_argument(name):
    miss = with_keywords(for_tool(Miss("a run", "it differs"), name))
    assert miss.advice.endswith(f"let it really run: live_tools={name!r}")
