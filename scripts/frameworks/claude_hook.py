"""Claude Code's hook, which notes in the ledger how its files stand, and its last answer."""

import json
import subprocess
import sys

import shop

event = json.load(sys.stdin)
diff = subprocess.check_output(["git", "diff", "--unified=0"], text=True).splitlines()
shop.note("files", [line for line in diff if line[0] in "+-" and line[:3] not in ("+++", "---")])
if event["hook_event_name"] == "Stop":
    shop.note("answer", event.get("last_assistant_message", ""))
    shop.note("ending", "ok")
