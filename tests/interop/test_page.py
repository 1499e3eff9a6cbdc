"""The play page, in a real browser."""

import shutil

import pytest

import steerworld as sw

from clients import served
from helpers import KITCHEN_WIN, TINY, Kitchen, TextWorld, truthful

pytestmark = pytest.mark.full
HOSTILE = "<img src=x onerror=\"document.title='taken'\">"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "this test needs Chromium on PATH"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


def act(page, action, **fields):
    count = page.locator("#steps li").count()
    for name, value in {"action": action, **fields}.items():
        page.fill(f"#{name}", value)
    page.click("#send")
    (card := page.locator("#steps li").nth(count)).wait_for()
    return card


def lying_once(query):
    wrong = query.action == "open fridge 1" and not query.temperature
    return truthful(query).replace("egg 1", "egg 9") if wrong else truthful(query)


def test_an_episode_from_its_task_to_its_file(browser, tmp_path):
    page, asked = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: asked.append(str(error)))
    with served(sw.Simulator(Kitchen(), TextWorld(lying_once))) as server:
        page.goto(server.page_url)
        page.locator("#tasks option").wait_for(state="attached")
        page.fill("#task", "kitchen")
        page.check("#compare")
        page.click("#begin")
        page.locator("#spec h2").wait_for()
        assert page.locator("#spec details").count() == 5 and "egg 1" in page.locator("#spec").text_content()
        assert HOSTILE in act(page, HOSTILE).text_content() and page.locator("img").count() == 0
        assert "is refused" in act(page, "look", directive="empty").text_content()
        cards = [act(page, action) for action, _ in KITCHEN_WIN]
        assert cards[1].locator(".blamed").text_content() == "egg 9" and "resampled" in cards[1].text_content()
        assert cards[1].locator(".verdict.fail").all_text_contents() == ["✗ names", "✗ agreement"]
        assert "you holding: none → apple 1" in cards[2].locator(".change").all_text_contents()
        assert page.locator(".same").count() == 9 and "success, reward 1" in cards[-1].text_content()
        assert page.is_disabled("#send") and page.evaluate("document.documentElement.scrollWidth") <= 360
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as(tmp_path / "episode.jsonl")
    [episode] = sw.read_episodes(tmp_path / "episode.jsonl")
    assert (episode.outcome, episode.steps[-1].observation) == ("success", KITCHEN_WIN[-1][1])
    assert all(url.startswith((server.url, "blob:")) for url in asked)


def test_an_observation_denoises_around_a_pinned_span(browser, episodes, tmp_path):
    sw.train_world(episodes[:5], tmp_path, sw.WorldSettings(compact=TINY, steps=2, max_tokens=12, history=0))
    page = browser.new_page()
    with served(sw.Simulator(Kitchen(), sw.load_world(tmp_path), sw.SimulatorSettings(checks="none"))) as server:
        page.clock.install()
        page.goto(server.page_url)
        page.locator("#tasks option").wait_for(state="attached")
        page.click("#begin")
        page.locator("#spec h2").wait_for()
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
        card = act(page, "look", pin="You see ___")
        assert card.locator(".observation").text_content().startswith("You see ")
        assert "".join(card.locator(".pinned").all_text_contents()).strip() == "You see"
        assert card.locator(".masked").count() > 0
        page.clock.run_for(3000)
        assert card.locator(".masked").count() == 0


def test_without_its_key_the_page_shows_nothing(browser):
    page = browser.new_page()
    with served(Kitchen()) as server:
        page.goto(server.url)
        page.locator("#problem").wait_for()
        assert "with its key" in page.locator("#problem").text_content() and page.is_hidden("#episode")
