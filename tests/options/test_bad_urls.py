"""A URL that is refused is never printed with its password or its key."""

import pytest

from tapdeck.store import Store
from tests.support.recordings import recorded

BROKEN = (
    "https://ann:hunter2/x@127.0.0.1",
    "https://ann:hunter2#x@127.0.0.1",
    "https://ann:[hunter2]@127.0.0.1",
    "https://ann:hunter2",
    "https://ann:hunter2\N{FULLWIDTH NUMBER SIGN}@127.0.0.1",
)
SERVE = "serve", "--upstream", "mock", "--port", "0"


@pytest.mark.parametrize("url", BROKEN)
def test_no_option_prints_the_password_of_a_broken_url(cli, url, tmp_path):
    (tmp_path / "named.toml").write_text(f'upstream = "{url}"', encoding="utf-8")
    for *args, status in (
        (*SERVE, "--upstream", url, 2),
        (*SERVE, "--upstream", f"other={url}", 2),
        (*SERVE, "--tool", f"shop={url}", 2),
        (*SERVE, "--otlp", url, 2),
        (*SERVE, "--config", tmp_path / "named.toml", 2),
        ("run", "--upstream", "mock", "--mcp", url, "true", 2),
        ("diagnose", "--judge", "m", "--judge-url", url, 2),
        ("resend", "1", "--upstream", url, 2),
        ("fault", "list", "--url", url, 2),
        ("doctor", "--upstream", url, 2),
    ):
        printed = cli(*args, status=status).output
        assert "hunter2" not in printed and "No such" not in printed, printed


@pytest.mark.parametrize(
    ("variable", "args"),
    [
        ("OPENAI_BASE_URL", ("run", "true")),
        ("SHOP_URL", ("run", "--upstream", "mock", "--tool", "SHOP_URL", "true")),
        ("TAPDECK_URL", ("fault", "list")),
    ],
)
def test_no_variable_is_printed_with_its_password(cli, variable, args):
    done = cli.process(*args, env={variable: BROKEN[0]}, status=2)
    assert "not shown" in done.stderr and "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("option", "url"),
    [
        ("--upstream", "ann:hunter2@127.0.0.1"),
        ("--upstream", "htps://127.0.0.1/?other=hunter2"),
        ("--intercept-host", "https://ann:hunter2@[127.0.0.1"),
    ],
)
def test_a_url_that_is_wrong_in_another_way_is_not_printed_either(cli, option, url):
    assert "hunter2" not in cli(*SERVE, option, url, status=2).output


def test_a_plain_mistake_is_quoted_and_a_broken_password_gets_advice(cli):
    assert "'localhost:8000/v1'" in cli(*SERVE, "--upstream", "localhost:8000/v1", status=2).output
    assert "%2F" in cli(*SERVE, "--upstream", BROKEN[0], status=2).output


def test_a_wrapped_mcp_server_does_not_print_the_password(cli):
    done = cli.process("mcp", "--url", "http://ann:hunter2/x@127.0.0.1", "--", "true", status=1)
    assert "hunter2" not in done.stderr


def test_sending_traces_does_not_print_the_password_of_a_broken_proxy(cli, db, upstream):
    with Store.open(db, write=True) as store:
        store.add("one", [recorded()])
    env = {"http_proxy": BROKEN[0], "no_proxy": None, "NO_PROXY": None}
    printed = cli("export", "one", "--otlp", upstream.url, env=env, status=1).output
    assert "HTTP_PROXY" in printed and "hunter2" not in printed
