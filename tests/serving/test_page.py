"""The page, in Chromium. Debian's packages are `chromium` and `chromium-driver`."""

import contextlib
import os
import shutil

import psutil
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

BROWSER, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
OFFLINE = "disable-background-networking disable-component-update disable-sync disable-quic no-first-run"
pytestmark = pytest.mark.skipif(not (BROWSER and DRIVER), reason="needs chromium and chromedriver")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    flags = ["headless", "disable-gpu", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *OFFLINE.split()]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture(scope="module")
def server(start, named, tmp_path_factory):
    memory = tmp_path_factory.mktemp("page") / "memory.tsv"
    memory.write_text("de\tar\ngnu hen\tapproved\n")
    return start(named("de", "ar"), named("ar", "de"), "--memory", memory, "--max-characters", 2000)


def text_of(browser, name):
    return browser.find_element("id", name).get_property("textContent")


def typed(browser):
    return browser.find_element("id", "text").get_property("value")


def shows(browser, name):
    return browser.find_element("id", name).is_displayed()


def click(browser, name):
    browser.find_element("id", name).click()


def paste(browser, text):
    browser.execute_script("$('text').value = arguments[0]; $('text').dispatchEvent(new Event('input'))", text)


@contextlib.contextmanager
def hung(server):
    process = psutil.Process(server.process.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def wait(browser, condition):
    WebDriverWait(browser, 30, 0.05).until(lambda _: condition())


def press(browser, *keys):
    for key in keys:
        browser.switch_to.active_element.send_keys(key)


def open_page(browser, server):
    browser.get("about:blank")
    browser.get(server.url)
    wait(browser, lambda: text_of(browser, "target") and browser.switch_to.active_element.tag_name != "body")


def test_typing_copying_and_choosing_an_alternative_by_keyboard(browser, server):
    open_page(browser, server)
    assert (text_of(browser, "source"), text_of(browser, "target")) == ("GermanArabic", "Arabic")
    press(browser, "ant bee\ncat")
    wait(browser, lambda: text_of(browser, "translation") == "ANT BEE\nCAT")
    other = browser.find_element("css selector", "#alternatives button").get_property("textContent")
    press(browser, Keys.TAB, Keys.TAB, Keys.ENTER)
    wait(browser, lambda: text_of(browser, "copy") == "Copied")
    press(browser, Keys.TAB, Keys.ENTER)
    assert text_of(browser, "translation") == other != "ANT BEE\nCAT"
    assert shows(browser, "legend")  # an alternative is rated too
    browser.find_element("id", "text").send_keys(Keys.CONTROL, "v")
    assert browser.find_element("id", "text").get_property("value") == "ant bee\ncat" + "ANT BEE\nCAT"
    assert browser.get_log("browser") == []


def test_markup_is_shown_as_text_and_doubtful_words_are_shaded(browser, server):
    open_page(browser, server)
    press(browser, "ant </textarea><script>zebra</script> <img src=x onerror=alert(1)>\nqq zz yy")
    wait(browser, lambda: "\n" in text_of(browser, "translation"))
    assert all(tag in text_of(browser, "translation") for tag in ("</textarea>", "<script>", "<img src=x"))
    assert {each.tag_name for each in browser.find_elements("css selector", "#translation *")} == {"mark"}
    assert browser.find_element("id", "legend").is_displayed() and not browser.find_elements("css selector", "main img")


def test_a_phone_and_a_script_from_right_to_left(browser, server):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 320, "height": 640, "deviceScaleFactor": 2, "mobile": True}
    )
    open_page(browser, server)
    press(browser, "مرحبا https://example.org/" + "x" * 80)
    wait(browser, lambda: "example.org" in text_of(browser, "translation"))
    assert browser.find_element("id", "text").value_of_css_property("direction") == "rtl"
    assert browser.execute_script("return document.documentElement.scrollWidth") == 320


def test_swapping_back_and_reloading_lose_no_text(browser, server):
    def state():
        return browser.find_element("id", "source").get_property("value"), typed(browser)

    open_page(browser, server)
    press(browser, "ant")
    wait(browser, lambda: text_of(browser, "translation") == "ANT")
    with hung(server):
        press(browser, " bee")
        assert not browser.find_element("id", "copy").is_enabled()
        click(browser, "swap")
        assert state() == ("ar", "ant bee")
    wait(browser, lambda: text_of(browser, "translation") == "ANT BEE")
    browser.back()
    wait(browser, browser.find_element("id", "copy").is_enabled)
    click(browser, "swap")
    assert state() == ("ar", "ANT BEE")
    browser.refresh()
    wait(browser, lambda: state() == ("ar", "ANT BEE") and text_of(browser, "translation"))
    click(browser, "swap")
    assert state() == ("de", "ant bee")
    browser.get(server.url + "health")
    browser.back()
    wait(browser, lambda: state() == ("de", "ant bee"))


def test_the_page_names_the_memory_and_says_what_is_too_long_to_rate_or_to_translate(browser, server):
    open_page(browser, server)
    paste(browser, "gnu hen\nant")
    wait(browser, lambda: shows(browser, "remembered"))
    assert browser.find_element("css selector", "#translation .memory").text == "approved"
    assert not shows(browser, "unrated")
    paste(browser, "gnu hen\nant" + " " * 1500)
    wait(browser, lambda: shows(browser, "unrated") and shows(browser, "remembered"))
    paste(browser, "a" * 2001)
    wait(browser, lambda: text_of(browser, "message").startswith("The text has 2,001 characters"))


def test_a_hung_server_shows_work_and_then_a_time_out(browser, server):
    open_page(browser, server)
    browser.execute_script("window.clock = new AbortController(); AbortSignal.timeout = () => clock.signal")
    with hung(server):
        press(browser, "ant")
        wait(browser, lambda: shows(browser, "working") and browser.execute_script("return !asking.signal.aborted"))
        browser.execute_script("clock.abort(); clock = new AbortController()")
        wait(browser, lambda: "no answer in 20 seconds" in text_of(browser, "message"))
    click(browser, "again")
    wait(browser, lambda: text_of(browser, "translation") == "ANT" and not shows(browser, "working"))


def test_a_file_is_sent_with_the_encoding_that_the_server_asks_for_and_downloaded(browser, server, tmp_path):
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    (tmp_path / "notes.txt").write_bytes("ant bee\nhttps://example.org/ä".encode("cp1252"))
    open_page(browser, server)
    browser.find_element("id", "file").send_keys(str(tmp_path / "notes.txt"))
    click(browser, "send")
    wait(browser, lambda: shows(browser, "encoding"))
    browser.find_element("id", "encoding").send_keys("cp1252")
    click(browser, "send")
    wait(browser, lambda: "Download" in text_of(browser, "result"))
    browser.find_element("css selector", "#result a").click()
    result = tmp_path / "notes.ar.txt"
    wait(browser, lambda: result.exists() and result.read_bytes().startswith(b"ANT BEE\n"))


def test_the_page_asks_for_a_key_at_once_and_recovers_when_the_server_is_back(browser, start, exported):
    open_page(browser, locked := start(exported, "--api-key", "open"))
    assert text_of(browser, "message") == "This server needs a key."
    press(browser, "ope")
    wait(browser, lambda: text_of(browser, "message") == "This key is not right.")
    press(browser, "n")
    paste(browser, "dog")
    wait(browser, lambda: text_of(browser, "translation") == "DOG" and not text_of(browser, "message"))
    locked.stop()
    paste(browser, "dog cat")
    wait(browser, lambda: "does not answer" in text_of(browser, "message"))
    start(exported, port=locked.port)
    wait(browser, lambda: text_of(browser, "translation") == "DOG CAT" and not text_of(browser, "message"))
