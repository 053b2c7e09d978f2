"""The status page in Chromium. One test goes through it all, as a browser is slow to start."""

from urllib.parse import quote

import pytest

from support import BLOCK, content, wait_until
from support.browser import Browser
from support.releases import operate

MARKUP = '<img src=x onerror="window.injected=1"><script>window.injected=1<\\script>&amp;.bin'
TOKEN = "a-token-for-the-status-page"


@pytest.fixture
def browser(servers):
    started = Browser(servers.folder("browser"))
    servers.cleanup.callback(started.close)
    return started.start()


def sign_in(browser, token):
    wait_until(lambda: browser.each("#token", "true"), "the form for the token")
    browser.evaluate("document.querySelector('#token').focus()")
    browser.call("Input.insertText", text=token)
    browser.evaluate("document.querySelector('#sign-in button').click()")


def check_charts(browser, read):
    def has_risen(chart):
        read()
        return any(browser.each(f"#{chart} .line", "it.getBBox().y > 0 && it.getBBox().y < 140"))

    wait_until(lambda: has_risen("throughput") and has_risen("latency"), "lines in both charts")


def check_markup_is_text(browser, read):
    wait_until(lambda: read() and f"m/{MARKUP}" in browser.each("#hottest .name"), "the hot name")
    assert f"m/{MARKUP}" in browser.each("#jobs .name")
    assert all(title.startswith(f"{MARKUP}\n") for title in browser.each(".map i", "it.title"))
    assert browser.evaluate("document.querySelectorAll('img, script').length") == 1
    assert browser.evaluate("window.injected") is None


def check_looks(browser):
    def brightness(scheme):
        browser.prefer(scheme)
        colour = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness("dark") < 64 < 192 < brightness("light")
    browser.resize(400, 800)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 400


def check_it_keeps_to_itself(browser, url):
    asked = {event["request"]["url"] for event in browser.reported("Network.requestWillBeSent")}
    assert {each for each in asked if not each.startswith("data:")} == {
        f"{url}/",
        f"{url}/v1/status?history=true",
    }
    assert not browser.reported("Runtime.exceptionThrown")
    entries = [event["entry"] for event in browser.reported("Log.entryAdded")]
    assert not [entry for entry in entries if entry["source"] == "security"]
    # Were a name ever taken for markup, the policy would still stop it.
    inject = "try { document.body.innerHTML = '<b>' } catch (refusal) { refusal.name }"
    assert browser.evaluate(inject) == "TypeError"


def test_the_page_follows_a_cluster(browser, origin, start_cluster, tmp_path):
    token_file = tmp_path / "token"
    token_file.touch(0o600)
    token_file.write_text(TOKEN)
    data = origin.put(MARKUP, content(3 * BLOCK))
    first, second = start_cluster(origin, 2, replicas=2, admin_token_file=token_file)
    operate(first, "warm", f"m/{MARKUP}", "--release", "v1", env={"NEARSHARD_ADMIN_TOKEN": TOKEN})

    def read():
        assert first.get(f"/m/{quote(MARKUP)}", span=(0, 4096)).body == data[:4096]
        return True

    browser.open(first.admin_url + "/")
    sign_in(browser, "not-the-token")
    browser.await_text("#notice", "refused that token")
    assert not browser.each("#nodes")
    sign_in(browser, TOKEN)
    browser.await_text("#seen-by", "2 of 2 nodes")
    wait_until(lambda: browser.each("#nodes .badge") == ["up", "up"], "both nodes to be up")
    check_charts(browser, read)
    check_markup_is_text(browser, read)
    cells = lambda: browser.each(".map i", "it.style.background")  # noqa: E731
    wait_until(lambda: cells() == ["var(--ram)"] * 3, "three blocks with every copy")
    check_looks(browser)

    second.kill()
    wait_until(lambda: browser.each("#nodes .badge") == ["up", "down"], "the loss to show")
    wait_until(lambda: cells() == ["var(--origin)"] * 3, "three blocks that are short of copies")
    browser.await_text("#releases", "degraded")

    first.stop()
    browser.await_text("#notice", "The node is not answering. What is shown is from")
    first.start()
    browser.await_text("#pulse", "live")
    assert not browser.each("#notice")
    check_it_keeps_to_itself(browser, first.admin_url)
