"""Headless Firefox from conda-forge, with the libraries and fonts that it needs."""

import os
from contextlib import contextmanager

from selenium import webdriver

from kit.downloads import from_conda_forge

_COLOR_SCHEMES = {"dark": 0, "light": 1}
# WebDriver does not report what a Content Security Policy blocks.
_LOG_VIOLATIONS = "() => addEventListener('securitypolicyviolation', event => console.error(event.blockedURI))"


@contextmanager
def firefox(color_scheme="light"):
    """Yields a WebDriver, and a list that collects the URLs requested, the messages logged and the dialogs' texts."""
    prefix = from_conda_forge("firefox", "geckodriver", "gtk3", "alsa-lib")
    options = webdriver.FirefoxOptions()
    options.binary_location = str(prefix / "bin/FirefoxApp/firefox")
    options.enable_bidi = True
    options.add_argument("--headless")
    options.set_preference("layout.css.prefers-color-scheme.content-override", _COLOR_SCHEMES[color_scheme])
    options.set_preference("browser.chrome.site_icons", False)  # Firefox would request favicon.ico.
    options.set_preference("network.dns.disabled", True)  # Firefox would contact Mozilla's services.
    env = {**os.environ, "LD_LIBRARY_PATH": str(prefix / "lib")}  # Its libraries have no search path of their own.
    events = []

    def record_request(event):
        if not (url := event["request"]["url"]).startswith("data:"):  # Firefox's own style sheet has such a font.
            events.append(url)

    with webdriver.Firefox(options, webdriver.FirefoxService(str(prefix / "bin/geckodriver"), env=env)) as driver:
        driver.network.add_event_handler("before_request_sent", record_request)
        driver.browsing_context.add_event_handler("user_prompt_opened", lambda event: events.append(event.message))
        driver.script.add_console_message_handler(lambda event: events.append(event.text))
        driver.script.add_preload_script(_LOG_VIOLATIONS)
        yield driver, events


def select(page, selector, expression="item.innerText"):
    """Evaluates a JavaScript expression for each `item` that matches a CSS selector."""
    return page.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(item => {expression})", selector
    )


def find_with_text(page, selector, text):
    """Returns the elements that match a CSS selector and contain the text, hidden ones too."""
    return [element for element, content in select(page, selector, "[item, item.textContent]") if text in content]
