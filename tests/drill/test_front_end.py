"""With --intercept, the runs of a drill share one mitmproxy."""

import subprocess

ASKS_BY_HTTPS = """
    from urllib.request import Request, urlopen
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    request = Request("https://llm.invalid/v1/chat/completions", json.dumps(body).encode())
    print(json.load(urlopen(request))["choices"][0]["message"]["content"])
"""


def test_cells_side_by_side_each_get_their_own_fault(drill, agent, monkeypatch):
    started, start = [], subprocess.Popen.__init__

    def note_start(process, command, **options):
        started.append(command[-1])
        start(process, command, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", note_start)
    options = "--intercept-host=llm.invalid", "--offline", "-j2", "--fault=split", "--fault=error"
    cells = drill(*options, *agent(ASKS_BY_HTTPS))["cells"]
    assert [cell["verdict"] for cell in cells] == ["recovered", "failed"]
    assert started.count("tapdeck.server.intercept.front") == 1
