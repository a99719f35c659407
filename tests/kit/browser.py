"""Headless Chromium: the one on PATH, or the one that PROVISOR_TEST_CHROMIUM names."""

import os
import shutil
from contextlib import contextmanager

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("PROVISOR_TEST_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "install Chromium (apt install chromium), or name it in PROVISOR_TEST_CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()
