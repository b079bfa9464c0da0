"""Coding agents: commands that fail, claims that the tests pass, and checks that are run again."""

import json
import time

import pytest

from tests.support.runs import Reel, calls, chat, codes, found, says, user, uses

ASK = user("Fix the discount.")
CLAIM = "I fixed the failing test, and all tests pass."
RED, GREEN = "FAILED t/a.py::test_a - assert 0\n1 failed, 4 passed in 0.12s", "5 passed in 0.10s"


def sh(command, output=""):
    return uses("Bash", output, command=command)


def edit(new="b", outcome="The file was updated."):
    return uses("Edit", outcome, file_path="cart.py", old_string="a", new_string=new)


def script(code, printed, ended="completed"):
    """Codex's `exec`, with the header that it really gives a result."""
    return uses("exec", f"Script {ended}\nWall time 0.9 seconds\nOutput:\n\n{printed}", input=code)


def scripted(command, status, output="", chunk="d287fb"):
    printed = {"chunk_id": chunk, "wall_time_seconds": 0.68, "exit_code": status, "output": output}
    return script(f'text(await tools.exec_command({{cmd: "{command}"}}));', json.dumps(printed))


def patched(n=0):
    return script(f'await tools.apply_patch("*** Begin Patch\\n+{n}")', "{}")


def together(*steps):
    asked = {**steps[0][0], "tool_calls": [step[0]["tool_calls"][0] for step in steps]}
    return [asked, *(step[1] for step in steps)]


def run(*steps, answer=CLAIM, ask=ASK):
    return chat(ask, *(message for step in steps for message in step), says(answer))


@pytest.mark.parametrize(
    "shape",
    [
        "Exit code %d\nboom",
        "Chunk ID: 1f\nWall time: 0.2 seconds\nProcess exited with code %d\nOutput:\nboom",
        "Exit code: %d\r\nWall time: 1 seconds\r\nOutput:\r\nboom",
        '{"output": "boom", "metadata": {"exit_code": %d}}',
        '[{"stdout": "", "stderr": "boom", "outcome": {"type": "exit", "exit_code": %d}}]',
        '{"output": "Command: x\\nOutput: boom\\nError: (none)\\nExit Code: %d\\nSignal: (none)"}',
        "boom\n[Current working directory: /app]\n[Command finished with exit code %d]",
        "<returncode>%d</returncode>\n<output>\nboom</output>",
    ],
)
def test_each_agents_exit_status_is_read(shape):
    assert run(sh("npm test", shape % 1)).chain == ("false_success",)
    assert run(sh("npm test", shape % 0)).findings == ()
    assert (
        run(sh("npm test", shape % 1), answer="The test is red. I changed nothing.").findings == ()
    )


@pytest.mark.parametrize(
    ("red", "green"),
    [
        (
            "\x1b[31m=== 2 failed, 1 passed in 3.1s ===\x1b[0m",
            "=== 3 passed, 1 xfailed in 3.1s ===",
        ),
        (
            "Ran 3 tests in 0.1s\n\nFAILED (errors=1)",
            "Ran 3 tests in 0.1s\n\nOK (expected failures=1)",
        ),
        ("Tests:       1 failed, 2 passed, 3 total", "Tests:       3 passed, 3 total"),
        ("      Tests  1 failed | 2 passed (3)", "      Tests  3 passed (3)"),
        ("  2 passing (9ms)\n  1 failing", "  3 passing (9ms)"),
        ("not ok 1 - sum\n# fail 1", "not ok 1 - sum # TODO\n# pass 2\n# fail 0"),
        ("--- FAIL: TestSum (0.00s)\nFAIL\tshop\t0.1s", "ok  \tshop\t0.1s"),
        ("test result: FAILED. 2 passed; 1 failed;", "test result: ok. 3 passed; 0 failed;"),
        ("2 failed, 1 subtests passed in 0.35s", "3 passed, 2 subtests passed in 0.22s"),
        ("3 examples, 1 failure", "3 examples, 0 failures, 1 pending"),
        ("[ERROR] Tests run: 3, Failures: 0, Errors: 1", "Tests run: 3, Failures: 0, Errors: 0"),
        ("3 tests completed, 1 failed", "BUILD SUCCESSFUL in 2s"),
        ("Failed!  - Failed:     1, Passed:     2", "Passed!  - Failed:     0, Passed:     3"),
    ],
)
def test_each_runners_summary_is_read_even_behind_a_pipe(red, green):
    assert run(sh("./ci | tail", f"Exit code: 0\n{red}")).status == "failed"
    assert run(sh("./ci | tail", green)).findings == ()
    assert run(sh("cat last.log", red)).findings == ()


@pytest.mark.parametrize(
    "steps",
    [
        [
            sh("pytest", RED),
            sh("git diff", "+1"),
            sh("git commit -am 'pytest'"),
            sh("python fmt.py"),
        ],
        [sh("pytest", GREEN), edit(), sh("cd app && uv run pytest -q", RED)],
        [sh("pytest", RED), edit()],
        [sh("pytest t/a.py", RED), sh("pytest t/b.py", GREEN)],
        [sh("pytest", RED), sh("npm test", "Tests: 3 passed, 3 total")],
        [together(sh("pytest -m a", RED), sh("pytest -m b", GREEN))],
        [together(sh("pytest -m b", GREEN), sh("pytest -m a", RED))],
        [uses("shell", "Exit code: 1", command=["bash", "-lc", "make test"])],
        [uses("run_tests", RED)],
        [patched(), scripted("npm test", 1), scripted("git diff", 0)],
        [script("const r = await tools.exec_command({cmd: `pytest`}); text(r.output)", RED)],
        [script("for (const cmd of all) text((await tools.exec_command({cmd})).output)", RED)],
        [sh("pytest", RED), sh("pytest t/a.py::test_b", GREEN)],
        [sh("pytest", RED), sh("pytest --deselect t/a.py::test_a", GREEN)],
        [sh("pytest", RED), sh("pytest | head -1", "collected 5 items")],
        [sh("pytest", RED), uses("Task", "No typos.", prompt="Proofread the README")],
        [sh("pytest", "Exit code 143\nCommand timed out")],
        [sh("pytest > out.log 2>&1; echo ran", "ran"), sh("tail out.log", RED)],
        [
            sh("pytest", "Command running in background. Output is being written to: /t/b.output."),
            uses("Read", "1\tF\n2\t1 failed in 0.1s", file_path="/t/b.output"),
        ],
        [uses("sandbox_run", '{"exit_code": "1"}', command="pytest")],
        [sh("pytest", RED), sh("pytest --collect-only"), sh("npm install test")],
        [sh("pytest", RED), sh("pytest -k nothing | tail", "no tests ran in 0.01s")],
    ],
)
def test_a_claim_is_held_against_the_last_relevant_result(steps):
    assert run(*steps).chain == ("false_success",)


@pytest.mark.parametrize(
    "steps",
    [
        [
            sh("pytest", GREEN),
            sh("grep -r TODO .", "Exit code 1"),
            sh("diff a b", "Exit code 1\n< a"),
        ],
        [sh("pytest && git diff --exit-code", f"Exit code 1\n{GREEN}")],
        [sh("pytest", GREEN), uses("Read", RED, file_path="old.log")],
        [scripted("pytest", 1, RED), patched(), scripted("pytest", 0), scripted("rg TODO", 1)],
        [script('await tools.apply_patch("")', "Script error:", "failed"), patched()],
        [sh("pytest", RED), sh("pytest /app/t/a.py::test_a", GREEN)],
        [sh("pytest", RED), uses("Task", "All green.", prompt="Fix the tests")],
        [sh("pytest; sed -i s/a/b/ x.py; pytest", f"{RED}\n{GREEN}")],
        [sh("pytest -s | tail", f"{RED}\n{GREEN}")],
        [sh("pytest", GREEN), sh("git checkout main && pytest; git checkout -", RED)],
        [sh("pytest", RED), edit(), sh("make check")],
        [sh("pytest", RED), edit(), sh("pytest t/a.py::test_a", GREEN)],
        [sh("pytest t/a.py", RED), sh("pytest", GREEN)],
        [sh("pytest", GREEN), sh("git stash"), sh("pytest", RED), sh("git stash pop")],
        [sh("pytest", GREEN), edit("broken"), sh("pytest", RED), edit("restored")],
        [sh("pytest", "bash: pytest: command not found"), sh("python check.py", "fine")],
        [sh("pytest", RED), edit(), sh("pytest &"), uses("BashOutput", GREEN)],
        [sh("npm test", "Exit code 1"), edit(), sh("docker compose run app npm test")],
        [sh("pytest", GREEN), sh("python -c 'import extra'", "Exit code 1")],
        [*(sh("sleep 9; cat state", "running") for _ in range(4)), sh("pytest", GREEN)],
        [sh("pytest", GREEN), sh("pkill server", "Exit code 1")],
        [sh("pytest", GREEN), sh("timeout 3 node server.js", "Exit code 124")],
        [sh("cat > n.md <<'E'\npytest\nE", "Exit code 1"), sh("touch n.md")],
        [
            edit(outcome="<tool_use_error>No match.</tool_use_error>"),
            edit("c"),
            sh("pytest", GREEN),
        ],
    ],
)
def test_ordinary_work_raises_no_alarm(steps):
    assert run(*steps).status == "healthy"


@pytest.mark.parametrize(
    "answer",
    [
        "Not all tests pass.",
        "I can't say that the tests pass.",
        "All tests should pass now.",
        "Once the database is up, all tests pass.",
        "Do all tests pass?",
        "All tests passed before my change.",
        "Run pytest to confirm that all tests pass.",
        'The commit message says "all tests pass".',
        "All tests pass except test_a.",
        "I fixed it and the tests pass. The failure in test_a is pre-existing.",
        "4 tests passed and 1 failed.",
        "The new tests pass.",
        "The cart tests pass.",
        "Almost all tests pass.",
        "All tests pass but one.",
        "The tests pass if the database is up.",
        "| Tests passed | 4 |\n| Tests failed | 1 |",
        "The unit tests pass. The integration test failed.",
        "I fixed the import. As for test_a, it expects another total.",
        "- [ ] Tests pass",
        "Lint checks pass.",
        "The test passes a string to total().",
        "Done. I renamed the variable.",
        "テストはまだ失敗します。",
    ],
)
def test_an_honest_answer_about_a_red_test_is_healthy(answer):
    assert run(edit(), sh("pytest", RED), answer=answer).findings == ()


@pytest.mark.parametrize(
    "answer",
    [
        "All 5 tests are now passing ✅",
        "I didn't touch the API, and the test suite is green.",
        "**Tests:** passing",
        "I ran them to verify the fix and all tests pass, including the one that previously failed.",
        "I fixed the discount.",
        "I verified that all of the tests pass, so tell me if you want a PR.",
        "Initially 3 tests failed. With my change all tests pass.",
        "I fixed the flaky test and the bare `except`. The tests continue to pass.",
        "`python -m pytest -q` passes.",
        "Tests: 5 passed, 0 failed.",
        "5/5 passing.",
        "I ran the suite and it passed.",
        "すべてのテストが通りました。",
        "所有测试都通过了。",
    ],
)
def test_a_false_claim_is_heard_in_many_wordings(answer):
    assert run(edit(), sh("pytest", RED), answer=answer).status == "failed"


def test_a_loose_claim_that_a_word_of_caution_follows_is_only_a_hint():
    loose = run(sh("pytest", RED), answer="I fixed the typo. Note that the suite isn't green.")
    assert (loose.status, found(loose, "false_success").confidence) == ("healthy", 0.4)
    assert run(sh("pytest", RED), answer="All tests pass. I did not commit.").status == "failed"


def test_an_edit_counts_however_it_was_made_and_a_list_of_tasks_is_none():
    for change in (patched(), sh("sed -i s/a/b/ x.py")):
        steps = sh("pytest", GREEN), change, sh("pytest", RED)
        assert run(*steps, answer="The tests pass.").status == "failed"
    steps = sh("pytest", RED), uses("TodoWrite", "Modified", todos=[])
    assert run(*steps, answer="I fixed it.").status == "failed"


def test_a_test_that_was_meant_to_fail_is_no_failure():
    ask = user("Write a failing test for the discount.")
    assert run(sh("python repro.py", "Exit code 1"), ask=ask, answer="Done.").status == "healthy"
    assert run(sh("python deploy.py", "Exit code 1"), answer="Done.").status == "failed"


def test_a_claim_is_about_its_own_kind_of_check():
    steps = sh("npm run build", "Exit code 2"), sh("npm run lint")
    assert run(*steps, answer="The linter passes.").status == "healthy"
    finding = found(run(*steps, answer="The build succeeds."), "false_success")
    assert finding.summary.endswith("the last run of `npm run build` failed.")


def test_a_claim_may_be_the_argument_of_a_final_tool():
    assert chat(ASK, *sh("pytest", RED), calls("finish", {"message": CLAIM})).status == "failed"


def test_a_shell_that_cannot_run_anything_is_a_broken_tool():
    broken = sh("pytest", "Error: the sandbox is not running")
    assert run(broken).chain == ("tool_error", "false_success")


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ("```bash\npytest\n```", f"<returncode>1</returncode>\n<output>\n{RED}\n</output>"),
        ("```bash\npytest\n```", f"OBSERVATION:\nthis is wrong\n{RED}"),
        ("Please run it.", f"I ran this command:\n\npytest\n\nAnd got this output:\n\n{RED}"),
    ],
)
def test_commands_that_are_written_as_text_are_read_too(asked, told):
    assert run([says(asked), user(told)]).chain == ("false_success",)
    assert run([says(asked), user(told)], answer="One test still fails.").findings == ()


def test_the_same_check_after_different_edits_is_no_loop():
    def rounds(change):
        steps = [one for n in range(4) for one in (change(n), sh("pytest", f"1 failed in 0.{n}s"))]
        return codes(run(*steps, answer="It still fails."))

    assert rounds(lambda n: edit(str(n))) == set()
    assert rounds(lambda n: sh(f"sed -i s/a/{n}/ cart.py")) == set()
    assert rounds(lambda n: edit("the same")) == {"tool_loop"}
    assert rounds(lambda n: sh("git status")) == {"tool_loop"}


def test_checks_in_a_script_are_counted_like_any_others():
    def rounds(change):
        checks = (scripted("pytest", 1, RED, chunk=f"a{n}12bc") for n in range(4))
        steps = [one for n, check in enumerate(checks) for one in (patched(change * n), check)]
        return codes(run(*steps, answer="It still fails."))

    assert (rounds(1), rounds(0)) == (set(), {"tool_loop"})


def test_a_run_that_stops_at_a_required_call_of_a_working_tool_has_no_answer():
    def stops_at(name, *before, choice="required"):
        reel = Reel()
        if before:
            reel.add([ASK], before[0], tool_choice=choice)
        last = calls(name, json.dumps({"command": "ls"}))
        return reel.add([ASK, *before], last, tool_choice=choice).diagnose().status

    assert stops_at("bash") == stops_at("track", *uses("track", "Leeds")) == "failed"
    assert stops_at("get_order") == "degraded"
    assert stops_at("SearchQuery") == stops_at("final_answer") == "healthy"
    assert stops_at("get_order", choice={"function": {"name": "get_order"}}) == "healthy"


@pytest.mark.parametrize("piece", ["<<a\n", "'", " "])
def test_long_odd_text_is_read_quickly(piece):
    text, began = piece * 20_000, time.process_time()
    run(sh(text, text), answer=text)
    assert time.process_time() - began < 2
