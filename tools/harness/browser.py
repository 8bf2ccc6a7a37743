"""Headless Chromium on a cluster's dashboard."""

from pathlib import Path

from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.chrome.webdriver import WebDriver

DRIVER = Path("/usr/bin/chromedriver")


def open_browser() -> WebDriver:
    options = Options()
    # Its sandbox refuses root. No name resolves, so a page that needs an outside asset breaks.
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--window-size=1400,1100"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return WebDriver(options, Service(str(DRIVER)))
