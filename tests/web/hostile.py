"""Runs with markup in everything that an agent, a replay or a judge can say."""

import json

from msgspec.structs import replace

from tests.support.browsing import MARKUP
from tests.support.cli import Cli
from tests.support.staging import Stage
from tests.web.test_run_views import replay

VISIT = """async (address) => {
    const main = () => document.querySelector("main"), before = main();
    location.hash = address;
    while (main() === before) await new Promise((resume) => setTimeout(resume, 5));
    return {
        quoted: main().textContent.includes("<img src=x"),
        elements: document.body.querySelectorAll("img, script, [onerror]").length,
        overflows: document.documentElement.scrollWidth > innerWidth,
    };
}"""
HARMLESS = {"quoted": True, "elements": 0, "overflows": False}
"""What `VISIT` gives for a view that shows the markup as text, and fits the window."""

REPLAY_VIEWS = [
    f"#/tape/marked-again/{tab}" for tab in ("tools", "context", "replay", "compare", "transcript")
]


def marked_up():
    stage = Stage()
    agent = stage.agent(MARKUP, [MARKUP], MARKUP).hears(MARKUP).fails(400, MARKUP)
    for _ in range(3):
        agent.calls(**{MARKUP: {MARKUP: MARKUP}}).gets(MARKUP)
    stage.mark(MARKUP, note=MARKUP)
    agent.says(f"![a picture](http://127.0.0.1:9/a.png) {MARKUP}")
    stage.recordings = [
        replace(each, request=replace(each.request, headers=(("X-Note", MARKUP),)))
        for each in stage.recordings
    ]
    return stage


def save_a_judged_replay(db):
    """Save the tape of `REPLAY_VIEWS`, which drifts, misses and has a judge's verdict."""

    def run(result, last):
        stage = Stage()
        agent = stage.agent(MARKUP, [MARKUP, f"{MARKUP}2"]).hears(MARKUP)
        agent.calls(**{MARKUP: {MARKUP: MARKUP}}).gets(result).says(MARKUP).hears(last).says(MARKUP)
        return stage

    run("One", "Two").save(db, "marked-first")
    replay(db, "marked-again", run(MARKUP, MARKUP), of="marked-first", match="turns")
    judge(db, "marked-again", quote=MARKUP)


def judge(db, tape, quote):
    """Have a command judge that the tape failed, with this quote as its evidence."""
    verdict = db.with_name("verdict.json")
    verdict.write_text(json.dumps({"failed": 1, "quote": quote, "summary": MARKUP, "fix": MARKUP}))
    Cli()("diagnose", tape, "--db", db, "--judge-command", f"cat {verdict}", "--expect", MARKUP)
