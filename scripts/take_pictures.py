"""Retakes the pictures in docs/images, from scripted traffic. It needs Chromium on PATH.

python -m scripts.take_pictures
"""

import json
import os
import tempfile
import time
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from playwright.sync_api import sync_playwright

from tapdeck.options import CommandOptions
from tapdeck.server.app import Server
from tapdeck.server.settings import Settings
from tapdeck_inspector.web.serving import routes
from tests.support.browsing import CHROMIUM, QUIET, in_background
from tests.support.staging import Stage

IMAGES = Path(__file__).parent.parent / "docs" / "images"
FAULTS = ["latency:delay=250ms", "slow:gap=25ms", "stall:at=8,delay=600ms", "drop:at=24"]


def change_of_flight() -> Stage:
    stage = Stage()
    stage.now = time.time() - 60
    instructions = "You are the booking assistant of Meridian Air. Look the booking up first."
    agent = stage.agent(instructions, ["get_booking", "search_flights"], "gpt-4.1")
    agent.hears("Please move my flight to Tokyo to 14 March. The booking is QX7R2M.")
    booking = {"passenger": "Inês Carvalho", "flight": "MA412", "route": "LIS-HND", "fare": "flex"}
    agent.calls(get_booking={"reference": "QX7R2M"}).gets(json.dumps(booking), after=0.66)
    agent.fails(503)
    stage.wait(0.6)
    for _ in range(3):
        search = {"origin": "LIS", "destination": "HND", "date": "2027-03-14"}
        agent.calls(search_flights=search).gets("[]", after=0.57)
    agent.says("I could not find a flight to Haneda on 14 March.")
    return stage


def stream_once(url: str) -> None:
    question = "Which flights leave Lisbon for Tokyo on 14 March, and what does a change cost?"
    body = {"model": "gpt-4.1", "stream": True, "messages": [{"role": "user", "content": question}]}
    headers = {"Content-Type": "application/json"}
    request = Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)
    with suppress(OSError, HTTPException), urlopen(request) as response:
        response.read()


def main(db: Path) -> None:
    os.environ["TAPDECK_DB"] = str(db)  # so that the page's commands need not name the store
    calls = change_of_flight().save(db, "change-flight")
    options = CommandOptions(db=db, port=0, tape="flaky-network", upstream=["mock"], faults=FAULTS)
    server = Server(Settings.load(options), routes(db))
    with in_background(server), sync_playwright() as playwright:
        stream_once(server.url)
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        for name, address, scheme, height in (
            ("inspector", "tape/change-flight", "light", 840),
            ("stream", f"call/{calls[-1] + 1}", "dark", 620),
        ):
            page = browser.new_page(
                viewport={"width": 1300, "height": height},
                device_scale_factor=1.5,
                color_scheme=scheme,
            )
            page.goto(f"{server.url}/_tapdeck/#/{address}")
            page.wait_for_selector("main h1", timeout=60_000)
            page.wait_for_timeout(1500)  # for the verdicts in the side bar
            page.screenshot(path=IMAGES / f"{name}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "tapdeck.db")
