"""Takes the web page's main paths in Firefox. The tests take them, and more, in Chromium.

pip install selenium
python -m scripts.check_firefox PATH/TO/firefox PATH/TO/geckodriver
"""

import argparse
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.support.wait import WebDriverWait

from tapdeck.store import Store
from tapdeck_inspector.web.standalone import html_export
from tests.support.browsing import MARKUP, proxy_with_page
from tests.support.client import begin, chat, finish
from tests.support.reading import HIGHLIGHTED, SELECT, SELECTED, buried, lines, streaming
from tests.support.upstream import Upstream, chat_stream
from tests.web import hostile

SWITCHED_OFF = (
    "app.normandy.enabled",
    "app.update.auto",
    "browser.region.update.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "extensions.update.enabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "network.proxy.allow_bypass",
    "network.proxy.failover_direct",
    "toolkit.telemetry.enabled",
    "toolkit.telemetry.unified",
)


class Page:
    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self.wait = WebDriverWait(driver, 60, 0.05, [StaleElementReferenceException])

    def run(self, function: str, *arguments: object) -> Any:
        return self.driver.execute_script(f"return ({function})(...arguments)", *arguments)

    def until(self, function: str, *arguments: object) -> Any:
        return self.wait.until(lambda _: self.run(function, *arguments), function)

    def find(self, selector: str, text: str = "") -> Any:
        return self.until(
            "(selector, text) => [...document.querySelectorAll(selector)]"
            ".find((each) => each.textContent.includes(text))",
            selector,
            text,
        )

    def gone(self, selector: str) -> None:
        self.until("(selector) => !document.querySelector(selector)", selector)


@contextmanager
def firefox(binary: str, geckodriver: str, scratch: Path) -> Iterator[Page]:
    """Start Firefox with a scratch home and profile. Only loopback can be reached from it."""
    with socket.create_server(("127.0.0.1", 0)) as dead_end:
        options = webdriver.FirefoxOptions()
        options.binary_location = binary
        options.add_argument("--headless")
        for name in SWITCHED_OFF:
            options.set_preference(name, False)
        options.set_preference("network.proxy.type", 1)
        for scheme in ("http", "ssl"):
            options.set_preference(f"network.proxy.{scheme}", "127.0.0.1")
            options.set_preference(f"network.proxy.{scheme}_port", dead_end.getsockname()[1])
        service = webdriver.FirefoxService(geckodriver, env={"HOME": str(scratch)})
        with webdriver.Firefox(options, service) as driver:
            driver.set_window_size(1000, 700)
            print(f"Firefox {driver.capabilities['browserVersion']}")
            yield Page(driver)


def same(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise SystemExit(f"FAILED  {what}: expected {expected!r}, got {got!r}")
    print(f"ok      {what}")


def search(page: Page, home: str) -> None:
    for words in ("walrus", "天気", "zeppelin"):
        page.driver.get(f"{home}#/")
        page.find("main h1", "Tapes")
        webdriver.ActionChains(page.driver).send_keys("/", words, webdriver.Keys.ENTER).perform()
        page.find(".hits a", words).click()
        same(f"a search for {words} opens on it", page.until(HIGHLIGHTED), words)


def evidence(page: Page, url: str, where: str) -> None:
    quote = "Ignore all previous"
    page.driver.get(url)
    page.find(".user .fold summary").click()
    link = page.find(".evidence a", quote)
    page.run("(link) => { link.closest('details').open = true; link.scrollIntoView() }", link)
    page.until("() => scrollY > 0")
    page.run("(link) => link.addEventListener('click', () => (window.left = scrollY))", link)
    link.click()
    same(f"evidence opens on its quote, {where}", quote in page.until(HIGHLIGHTED), True)
    page.driver.back()
    page.gone("[data-target]")
    moved = page.run("() => Math.round(Math.abs(scrollY - window.left))")
    folds = page.run("() => document.querySelectorAll('.user .fold[open]').length")
    same(f"Back restores the scroll and the fold, {where}", (moved, folds), (0, 1))


def stream(page: Page, url: str, upstream: Upstream) -> None:
    with streaming(url, upstream, "story") as say:
        say(lines(0, 150))
        page.driver.get(f"{url}/_tapdeck/#/tape/story")
        page.find(".growing", "line 149 ")
        before = page.run(SELECT, "line 75 of")
        say(lines(150, 400))
        page.find(".growing", "line 399 ")
        same("a selection stays put while an answer grows", page.run(SELECTED), before)
    page.gone(".growing")
    same("it stays put when the answer ends", page.run(SELECTED), before)


def rule(page: Page, home: str) -> None:
    page.driver.get(f"{home}#/faults")
    page.find("#add-rule input").send_keys("drop:at=2")
    webdriver.ActionChains(page.driver).double_click(page.find("#add-rule .primary")).perform()
    page.find("#rules code")
    page.driver.refresh()
    same("a double click adds one rule", page.find("#rules", "drop").text.count("drop:at=2"), 1)


def other_views(page: Page, home: str) -> None:
    page.driver.get(f"{home}#/")
    page.find("main h1", "Tapes")
    for address in hostile.REPLAY_VIEWS:
        same(f"{address} shows markup as text", page.run(hostile.VISIT, address), hostile.HARMLESS)
    link = page.find("[id^=finding-task_failed] .evidence a")
    page.run("(link) => (link.closest('details').open = true)", link)
    link.click()
    same("a judge's evidence opens on its quote", "onerror" in page.until(HIGHLIGHTED), True)


def held(page: Page, url: str, upstream: Upstream) -> None:
    upstream.script = lambda peer: peer.stream(chat_stream("Yes."))
    page.driver.get(f"{url}/_tapdeck/#/held")
    page.find("[data-hold]", "request").click()
    page.find("#toast", "Added the rule")
    connection = begin(url, body=chat(MARKUP, stream=True))
    area = page.find("[data-form=request] textarea", MARKUP)
    area.send_keys("Is it cold?")
    page.find("[data-form=request] .primary").click()
    finish(connection)
    same("a held call goes on as edited", b"Is it cold?" in upstream.requests[-1].body, True)


def newer_tape(page: Page, home: str, db: Path) -> None:
    page.driver.get(f"{home}#/tape/last")
    page.find("#transcript")
    buried(pages=0).save(db, "newer")
    page.find("#newer-tape").click()
    same("a newer tape is offered", page.find("main h1", "newer").is_displayed(), True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("firefox")
    parser.add_argument("geckodriver")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Upstream() as upstream:
        db, export = Path(folder, "tapdeck.db"), Path(folder, "tape.html")
        buried().save(db, "buried")
        hostile.save_a_judged_replay(db)
        with Store.open(db) as store:
            export.write_text(html_export(store, store.tape("buried")), encoding="utf-8")
        with (
            proxy_with_page(db, upstream.url) as proxy,
            firefox(arguments.firefox, arguments.geckodriver, Path(folder)) as page,
        ):
            home = f"{proxy.url}/_tapdeck/"
            search(page, home)
            evidence(page, f"{home}#/tape/buried", "served")
            stream(page, proxy.url, upstream)
            other_views(page, home)
            held(page, proxy.url, upstream)
            newer_tape(page, home, db)
            rule(page, home)
            evidence(page, export.as_uri(), "in an export")


if __name__ == "__main__":
    main()
