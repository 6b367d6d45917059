import os

import pytest
from selenium import webdriver

from tests.admin.browsing import FirefoxPage, Page

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
OFFLINE = {"network.dns.disabled": True, "network.trr.mode": 5}
"""Firefox looks up no name, so its own services call nobody."""


def chromium(program):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return Page(webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))))


def firefox(program):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox")
    options.add_argument("-headless")
    options.enable_bidi = True
    options.set_preference("devtools.jsonview.enabled", False)  # in its viewer, a test's script can import no module
    for name, value in OFFLINE.items():
        options.set_preference(name, value)
    return FirefoxPage(webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver"))))


@pytest.fixture(scope="package")
def browser(program):
    page = {"chromium": chromium, "firefox": firefox}[os.environ.get("TEST_BROWSER", "chromium")](program)
    with page.driver:
        yield page


@pytest.fixture
def page(browser):
    browser.reset()
    yield browser
    browser.driver.get("about:blank")
