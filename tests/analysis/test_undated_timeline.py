import json
import re


def test_a_log_without_times_is_shown_without_any(cli, tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Refund it"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "paid back"},
        {"role": "assistant", "content": "Done."},
    ]
    (tmp_path / "log.json").write_text(json.dumps(messages))
    cli("import", tmp_path / "log.json")
    shown = cli("timeline").stdout
    assert "refund: paid back" in shown
    assert not re.search(r"\dm?s\b", shown)
    assert {step["duration_ms"] for step in cli.json("timeline")["steps"]} == {None}
