"""doctor predicts where an agent's calls go, from its command line and its files."""

import json
import shlex

import pytest

URL = "https://llm.example.com/v1"
OWN = "http://127.0.0.1:4141"
USER, LOCAL = "home/.claude/settings.json", "project/.claude/settings.local.json"
PROJECT, CODEX = "project/.claude/settings.json", "home/.codex/config.toml"
GEMINI, SCRIPT = "home/.gemini/settings.json", "project/a.py"
GATEWAY = f'model_provider = "gw"\n[model_providers.gw]\nbase_url = "{URL}"'
DOTENV = {"project/.env": f"export OPENAI_BASE_URL='{URL}' # ours\r\n"}


def env(**variables):
    return json.dumps({"env": variables})


def login(kind):
    return json.dumps({"security": {"auth": {"selectedType": kind}}})


ELSEWHERE = env(ANTHROPIC_BASE_URL=URL)
CASES = [
    ("-- claude", {}, ""),
    *(("-- claude", {path: ELSEWHERE}, "base_url!") for path in (USER, PROJECT, LOCAL)),
    ("-- claude", {"home/.claude.json": ELSEWHERE}, "base_url!"),
    ("-- claude", {"managed/managed-settings.d/a.json": ELSEWHERE}, "base_url!"),
    ("-- npx -y @anthropic-ai/claude-code@latest", {USER: ELSEWHERE}, "base_url!"),
    ("-- env CLAUDE_CONFIG_DIR=../c claude", {"c/settings.json": ELSEWHERE}, "base_url!"),
    ("-- env -C sub claude", {PROJECT: ELSEWHERE}, ""),
    ("-- sh -c 'cd sub && claude'", {LOCAL: ELSEWHERE}, "base_url!"),
    ("-- claude --setting-sources project", {USER: ELSEWHERE}, ""),
    (f"-- claude --settings '{ELSEWHERE}'", {}, "base_url!"),
    ("-- claude", {USER: ELSEWHERE, LOCAL: env(ANTHROPIC_BASE_URL=OWN)}, "base_url"),
    ("-- claude", {USER: env(OPENAI_BASE_URL=URL)}, ""),
    ("-- claude", {USER: env(ANTHROPIC_BASE_URL="")}, "lost_variables!"),
    ("-- claude", {USER: env(CLAUDE_CODE_USE_BEDROCK="1")}, "other_api!"),
    ("--upstream mock -- claude", {USER: env(CLAUDE_CODE_USE_VERTEX="1")}, ""),
    ("--intercept -- claude", {USER: ELSEWHERE}, "base_url!"),
    ("--intercept-host llm.example.com -- claude", {USER: ELSEWHERE}, ""),
    ("--intercept -- claude", {USER: env(HTTPS_PROXY=URL, https_proxy=URL)}, "proxy!"),
    ("--intercept -- claude", {USER: env(HTTPS_PROXY=URL)}, "proxy"),
    ("--intercept -- claude", {USER: env(NO_PROXY=".anthropic.com")}, "proxy"),
    ("--intercept -- claude", {USER: env(NODE_EXTRA_CA_CERTS="ours.pem")}, "ca"),
    ("-- codex", {}, "other_api!"),
    ("--intercept -- codex", {}, ""),
    ("--intercept -- codex", {CODEX: GATEWAY}, "base_url!"),
    ("--intercept -- codex", {"project/.codex/config.toml": GATEWAY}, ""),
    ("--intercept -- codex -p w", {"home/.codex/w.config.toml": GATEWAY}, "base_url!"),
    ("--intercept -- codex", {"home/.codex/.env": f"https_proxy={URL}"}, "proxy"),
    ("""-- sh -c 'exec codex -c openai_base_url="$OPENAI_BASE_URL"'""", {}, ""),
    ("-- sh -c 'codex -c openai_base_url=$OPENAI_BASE_URL'", {CODEX: GATEWAY}, "base_url!"),
    ("-- sh -c 'codex -c model_providers.gw.base_url=$TAPDECK_URL/v1'", {CODEX: GATEWAY}, ""),
    ("-- gemini", {}, "other_api"),
    ("-- gemini", {GEMINI: login("oauth-personal")}, "other_api"),
    ("-- gemini", {GEMINI: "// mine\n" + login("gemini-api-key"), **DOTENV}, ""),
    ("-- python a.py", {"project/.env": f"LLM_BASE_URL={URL}"}, "base_url"),
    ("-- python a.py", {"project/.env": f"SHOP_BASE_URL={URL}", SCRIPT: "import os"}, ""),
    (
        "-- python a.py",
        {"project/.env": f"GATEWAY={URL}", SCRIPT: "OpenAI(base_url=os.environ['GATEWAY'])"},
        "base_url",
    ),
    ("-- aider", DOTENV, "base_url"),
    ("-- aider", {"home/.aider.conf.yml": f"openai-api-base: {URL}"}, "base_url"),
    (f"-- aider --openai-api-base {URL}", {}, "base_url"),
    (
        "-- opencode",
        {
            "project/opencode.jsonc": f'{{"provider": {{"a": {{"options": {{"baseURL": "{URL}",}}}}}}}}'
        },
        "base_url",
    ),
    (f"-- env OPENAI_BASE_URL={URL} python a.py", {}, "base_url!"),
    (f"-- sh -c 'export OPENAI_BASE_URL={URL}; python a.py'", {}, "base_url!"),
    (f"-- sh -c 'OPENAI_BASE_URL={URL} claude; python a.py'", {}, ""),
    (f"-- OPENAI_BASE_URL={URL} python a.py", {}, "command! base_url!"),
    ("-- env -i python a.py", {}, "lost_variables!"),
    ("--intercept -- env -i python a.py", {}, "lost_variables!"),
    ("-- env -u OPENAI_API_BASE python a.py", {}, "lost_variables"),
    (f"-- env HTTP_PROXY={URL} no_proxy=corp python a.py", {}, "proxy"),
    (f"-- env HTTP_PROXY={URL} python a.py", {}, ""),
    ("-- sudo python a.py", {}, "lost_variables"),
    ("-- sudo -E python a.py", {}, ""),
    ("-- ssh box agent", {}, "lost_variables"),
    ("-- docker run -e OPENAI_BASE_URL image", {}, "lost_variables"),
    ("-- docker run --network host -e OPENAI_BASE_URL image", {}, ""),
    (f"-- python a.py --base-url={URL}", {}, "base_url"),
    ("-- uv run --with x a.py", {SCRIPT: f'C(key=getenv("K"), base_url="{URL}")'}, "base_url"),
    ("-- python -m a", {SCRIPT: 'post("https://api.openai.com/v1/responses")'}, "base_url"),
    ("--intercept -- python a.py", {SCRIPT: 'post("https://api.openai.com/v1")'}, ""),
    ("-- python a.py", {SCRIPT: 'getenv("OPENAI_BASE_URL", "https://api.openai.com/v1")'}, ""),
    ("-- python a.py", {SCRIPT: f'# base_url="{URL}"\nget("{URL}")'}, ""),
    ("--upstream mock -- python a.py", {SCRIPT: "load_dotenv()", **DOTENV}, ""),
    ("-- python a.py", {SCRIPT: "load_dotenv()", **DOTENV}, "upstream"),
    (f"--upstream {URL} -- python a.py", {SCRIPT: "load_dotenv()", **DOTENV}, ""),
    ("--intercept -- python a.py", DOTENV, "base_url"),
    ("-- python a.py", {SCRIPT: "load_dotenv(find_dotenv(), override=True)", **DOTENV}, "base_url"),
    (
        "-- node a.js",
        {"project/a.js": "dotenv.config({\n  override: true })", **DOTENV},
        "base_url",
    ),
    ("--upstream mock -- dotenv run python a.py", DOTENV, "base_url"),
    ("--upstream mock -- npx dotenv run -- node a.js", DOTENV, ""),
    ("-- python a.py", {"project/.env": f"AZURE_OPENAI_ENDPOINT={URL}"}, "base_url"),
    ("-- claude", {USER: "\ufeff" + ELSEWHERE + "\r\n"}, "base_url!"),
    ("-- python a.py", {"project/.env": f"OPENAI_BASE_URL={URL}".encode("utf-16")}, "upstream"),
    ("-- claude", {USER: "[" * 100_000}, "unreadable"),
    ("-- claude", {USER: '{"env": [1]}', LOCAL: "[]", PROJECT: " \n"}, ""),
    ("-- claude", {USER: env(ANTHROPIC_BASE_URL="http://[:99999999")}, "base_url!"),
    ("-- sh -c 'python \"a'", {}, ""),
]


@pytest.mark.parametrize(("line", "files", "expected"), CASES, ids=[case[0] for case in CASES])
def test_what_would_win_over_tapdeck(line, files, expected, write, found):
    write(files)
    found(expected, *shlex.split(line))


def test_a_problem_names_the_strongest_file_and_the_fix(write, cli, tmp_path):
    write({USER: env(ANTHROPIC_BASE_URL="https://weak.example.com"), LOCAL: ELSEWHERE})
    problem, fix, *_ = cli("doctor", "--", "claude", status=1).stdout.splitlines()
    assert f"https://llm.example.com in {tmp_path / LOCAL}" in problem
    assert "--upstream anthropic=URL" in fix
    assert "--intercept-host llm.example.com" in fix


def test_a_clean_report_says_what_it_could_not_see(write, cli):
    write({SCRIPT: "import agent"})
    printed = cli("doctor", "--", "python", "a.py").stdout
    assert "a.py imports or starts was not read" in printed
    assert printed.endswith("Found no problem in what could be checked.\n")


def test_a_huge_file_is_named_and_skipped(write, found):
    write({USER: ELSEWHERE + " " * 2**23})
    assert "is over 8 MB" in found("", "--", "claude")


def test_no_secret_or_control_character_is_printed(write, cli, monkeypatch):
    url = "https://ann:hunter2@llm.example.com/hunter2/v1?key=hunter2"
    write(
        {
            USER: env(ANTHROPIC_BASE_URL="https://ann:12/hunter2@llm.example.com"),
            CODEX: 'model_provider = "\\u001b[2J"\n[model_providers."\\u001b[2J"]\nbase_url = "x"',
            "home/.aider.conf.yml": "openai-api-key: [hunter2\n",
            SCRIPT: f'C(base_url="{url}")',
        }
    )
    for name in ("HTTPS_PROXY", "ANTHROPIC_BASE_URL"):
        monkeypatch.setenv(name, url)
    line = f"claude; codex; aider; python a.py --api-key hunter2 --base-url '{url}'"
    for command in (["sh", "-c", line], ["KEY=hunter2", "python"], ["python --key hunter2"]):
        printed = cli("doctor", "--", *command, status=1).output
        assert "hunter2" not in printed
        assert "\x1b" not in printed
    broken = "https://ann:hunter2/x@llm.example.com"
    write({"project/c.toml": f'upstream = "{broken}"'})
    assert "hunter2" not in cli("doctor", "--config", "c.toml", status=1).output
    assert "hunter2" not in cli("doctor", "--upstream", broken, status=2).output
    monkeypatch.setenv("OPENAI_BASE_URL", broken)
    assert "hunter2" not in cli("doctor", status=1).output


@pytest.mark.parametrize("rest", ["v1?key=p@hunter2", "ai/run/@hunter2/llama"])
def test_what_follows_an_at_sign_in_a_path_is_not_taken_for_the_host(found, rest):
    setting = f"OPENAI_BASE_URL=https://llm.example.com/{rest}"
    assert "//hunter2" not in found("base_url!", "--", "env", setting, "python")


@pytest.mark.parametrize("tag", ["bool", "timestamp"])
def test_a_yaml_value_with_the_wrong_tag_is_reported_and_not_shown(write, cli, tag):
    write({"home/.aider.conf.yml": f"a: !!{tag} hunter2\n"})
    printed = cli("doctor", "--", "aider").output
    assert ".aider.conf.yml" in printed and "hunter2" not in printed


def test_versions_come_from_the_files_of_the_commands_environment(write, cli):
    write(
        {
            "lib/python3.12/site-packages/openai-1.2.dist-info/METADATA": "Name: openai\nVersion: 1.2",
            "project/node_modules/ai/package.json": '{"name": "ai", "version": "3.4"}',
            "include/node/node_version.h": "define NODE_MAJOR_VERSION 20\ndefine NODE_MINOR_VERSION 9",
        }
    )
    report = json.loads(cli("doctor", "--json", "--intercept", "sh", "-c", "python; node").stdout)
    assert {"openai": "1.2", "ai": "3.4", "node": "20.9"}.items() <= report["versions"].items()
    assert "Node 20.9 ignores HTTPS_PROXY" in report["problems"][0]["cause"]
