"""The sequence diagram in a real browser."""

import pytest

from tapdeck.store import Store
from tapdeck_inspector.web.assets import STATIC, STYLES
from tapdeck_inspector.web.site import Site
from tests.support.browsing import CHROMIUM, QUIET
from tests.support.scenes import team

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium was found on PATH")


def test_four_agents_fit_the_card_and_their_heads_stay_in_view():
    with Store.in_memory() as store:
        store.add("team", team().recordings)
        view = Site().render(store, "/tape/team/diagram")
    style = "".join((STATIC / name).read_text(encoding="utf-8") for name in STYLES)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 500})
        page.set_content(f'<!doctype html><style>{style}</style><div id="app">{view}</div>')
        card, heads = page.locator(".sequence"), page.locator(".heads")
        drawing, tabs = page.locator(".sequence > svg"), page.locator(".tabs")
        assert drawing.bounding_box()["width"] <= card.bounding_box()["width"]
        page.evaluate("scrollTo(0, 600)")
        assert drawing.bounding_box()["y"] < 0
        assert heads.bounding_box()["y"] == pytest.approx(tabs.bounding_box()["height"], abs=2)

        page.set_viewport_size({"width": 390, "height": 700})
        card.evaluate("card => card.scrollTo(300, 300)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert heads.bounding_box()["y"] == pytest.approx(card.bounding_box()["y"], abs=2)
        assert heads.bounding_box()["x"] == drawing.bounding_box()["x"] < 0
        browser.close()
