"""The page, in Chromium. Debian's packages are `chromium` and `chromium-driver`."""

import os
import shutil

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
def server(start, exported):
    return start(exported, "--source-language", "de", "--to", "ar")


def text_of(browser, name):
    return browser.find_element("id", name).get_property("textContent")


def wait(browser, condition):
    WebDriverWait(browser, 30, 0.05).until(lambda _: condition())


def press(browser, *keys):
    for key in keys:
        browser.switch_to.active_element.send_keys(key)


def open_page(browser, server):
    browser.get(server.url)
    wait(browser, lambda: text_of(browser, "target") and browser.switch_to.active_element.tag_name == "textarea")


def test_typing_copying_and_choosing_an_alternative_by_keyboard(browser, server):
    open_page(browser, server)
    assert (text_of(browser, "source"), text_of(browser, "target")) == ("German", "Arabic")
    press(browser, "ant bee\ncat")
    wait(browser, lambda: text_of(browser, "translation") == "ANT BEE\nCAT")
    other = browser.find_element("css selector", "#alternatives button").get_property("textContent")
    press(browser, Keys.TAB, Keys.TAB, Keys.ENTER)
    wait(browser, lambda: text_of(browser, "copy") == "Copied")
    press(browser, Keys.TAB, Keys.ENTER)
    assert text_of(browser, "translation") == other != "ANT BEE\nCAT"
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


def test_the_page_asks_for_a_key_and_says_when_the_server_is_gone(browser, start, exported):
    open_page(browser, locked := start(exported, "--api-key", "open"))
    press(browser, "dog")
    wait(browser, browser.find_element("id", "key").is_displayed)
    browser.find_element("id", "key").send_keys("open")
    wait(browser, lambda: text_of(browser, "translation") == "DOG" and not text_of(browser, "message"))
    locked.stop()
    browser.find_element("id", "text").send_keys(" cat")
    wait(browser, lambda: "does not answer" in text_of(browser, "message"))
