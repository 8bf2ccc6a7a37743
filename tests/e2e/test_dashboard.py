"""The admin port's page, in headless Chromium."""

import re
import signal

import pytest
from harness import models
from harness.browser import DRIVER, open_browser
from harness.cluster import wait_for
from harness.completions import complete, random_prompt
from operating import workers

pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="chromium-driver is not installed")
MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as driver:
        yield driver


def token_of(cluster):
    return (cluster.folder / "state/admin_token").read_text().strip()


def visit(browser, cluster, fragment=""):
    browser.get("about:blank")
    browser.get_log("browser")
    browser.get(f"http://{cluster.settings['admin']}/{fragment}")


def text_of(browser, selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
    )
    return " ".join(" ".join(browser.execute_script(script, selector)).split())


def wait_for_text(browser, selector, pattern):
    wait_for(lambda: re.search(pattern, text_of(browser, selector)), f"{pattern!r} in {selector}")


def enter(browser, field, text):
    browser.find_element(value=field).clear()
    browser.find_element(value=field).send_keys(text + "\n")


def test_it_shows_actors_plots_and_a_path_from_its_own_files(browser, start, tiny_model):
    pools = {"prefill": workers(), "decode": workers(), "kv_store": {"memory": "16MiB"}, "draft": {}}
    cluster = start(tiny_model, pools=pools, routing={"disaggregate": "always"})
    visit(browser, cluster, f"#token={token_of(cluster)}")
    wait_for_text(browser, "#path", "No request yet")
    assert token_of(cluster) not in browser.current_url
    assert text_of(browser, "#health") == "healthy"
    for actor in cluster.admin("actors"):
        name = actor["node"] if actor["pool"] == "node" else actor["id"]
        wait_for_text(browser, "#actors", f"{name} {actor['pool']} ready")

    cold, warm = (complete(cluster, random_prompt(400, 1), 16) for _ in range(2))
    hit_rate = f"{warm.cached_tokens / 800:.0%}"
    wait_for_text(browser, "#totals", f"Completed 2 .* Cache hit rate {hit_rate}")
    wait_for_text(browser, "#plots", rf"first token .*? median [\d.]+ m?s .* worker {hit_rate}")
    assert all(browser.execute_script("return [...document.querySelectorAll('path')].map(p => p.getAttribute('d'))"))

    wait_for_text(browser, "#path", f"{warm.request_id} .* 400 prompt tokens, {warm.cached_tokens} cached")
    browser.find_element("css selector", f"#recent [value='{cold.request_id}']").click()
    wait_for_text(browser, "#path", f"router-0 → prefill-0 → decode-0 completed {cold.request_id} .* pulled prefill-0")

    cluster.admin("scale", "decode", 2)
    wait_for_text(browser, "#actors", "decode-1 decode ready")
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {name.split("/")[2] for name in loaded} == {cluster.settings["admin"]}
    assert browser.get_log("browser") == []
    for width in (1400, 500):
        browser.set_window_size(width, 1100)
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")


def test_it_shows_nothing_without_the_token_and_text_stays_text(browser, start, tmp_path):
    cluster = start(models.random_model(tmp_path / MARKUP, models.TINY), pools={"decode": workers()})
    visit(browser, cluster)
    wait_for_text(browser, "#sign-in", "Admin token")
    enter(browser, "token", "wrong €")
    wait_for_text(browser, "#trouble", "refused that token")
    assert "decode-0" not in browser.page_source

    enter(browser, "token", f" {token_of(cluster)} ")
    wait_for_text(browser, "#model", re.escape(MARKUP))
    enter(browser, "request-id", MARKUP)
    wait_for_text(browser, "#path", re.escape(f"no running router made the request id '{MARKUP}'"))
    assert browser.find_elements("css selector", "img") == []
    assert browser.title == f"Troupe: {cluster.settings['model']}"


def test_it_says_when_the_cluster_is_away_and_comes_back_with_it(browser, start, tiny_model):
    cluster = start(tiny_model, pools={"decode": workers()})
    visit(browser, cluster, f"#token={token_of(cluster)}")
    complete(cluster, [3], 4)
    wait_for_text(browser, "#totals", "Completed 1")
    cluster.signal("decode-0", signal.SIGKILL)
    wait_for_text(browser, "#actors", "restarts: 1")
    assert cluster.stop() == 0
    wait_for_text(browser, "#trouble", "does not answer")
    cluster.start()
    wait_for_text(browser, "#totals", "Completed 0")
    assert text_of(browser, "#trouble") == ""
    assert not re.search(r"NaN|undefined|Infinity| -\d", text_of(browser, "main"))
