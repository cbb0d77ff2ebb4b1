"""Chromium, driven as a user would."""

import json
from contextlib import suppress
from urllib.parse import urlsplit

from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from server import eventually


class Browser:
    def __init__(self, chromium, chromedriver, screenshots):
        options = webdriver.ChromeOptions()
        options.binary_location = chromium
        # Its sandbox does not start for root, or in most containers.
        flags = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu", "--no-proxy-server"]
        for flag in [*flags, "--hide-scrollbars", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(chromedriver))
        self.script = self.driver.execute_script
        self.screenshots = screenshots
        self.origins, self.expected_failures = set(), []
        self.resize(1280, 800)

    def open(self, server, route, token=None):
        self.origins.add(server.http)
        self.driver.get(f"http://{f'anyone:{token}@' if token else ''}{server.http}/#/{route}")

    def finish(self):
        self.driver.get("about:blank")
        origins, expected = self.origins, self.expected_failures
        self.origins, self.expected_failures = set(), []
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        errors = [
            entry
            for entry in self.driver.get_log("browser")
            if not (entry["source"] == "network" and any(failure in entry["message"] for failure in expected))
        ]
        assert not errors, errors
        urls = [
            urlsplit(it["params"]["request"]["url"]) for it in events if it["method"] == "Network.requestWillBeSent"
        ]
        asked = {f"{url.hostname}:{url.port}" for url in urls if url.scheme.startswith("http")}
        assert asked == origins, asked

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, theme):
        features = [{"name": "prefers-color-scheme", "value": theme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        eventually(theme, lambda: self.script("return document.documentElement.dataset.theme") == theme)

    def photograph(self, name):
        if self.screenshots:
            self.screenshots.mkdir(parents=True, exist_ok=True)
            for theme in ["dark", "light"]:
                self.prefer(theme)
                self.driver.save_screenshot(self.screenshots / f"{name}-{theme}.png")

    def texts(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)", selector)

    def see(self, *parts, within="main"):
        def shown():
            return " ".join(self.texts(within))

        eventually(lambda: f"{parts} in {shown()}", lambda: all(map(shown().__contains__, parts)))

    def rows(self, label):
        cells = "[...document.querySelectorAll(arguments[0])].map(row => [...row.cells].map(it => it.textContent))"
        return self.script(f"return {cells}", f"[aria-label='{label}'] tbody tr")

    def see_rows(self, label, expected):
        eventually(lambda: f"{expected} in {self.texts('main')}", lambda: self.rows(label) == expected)

    def find(self, selector, by=By.CSS_SELECTOR):
        return eventually(
            lambda: f"{selector} in {self.texts('main')}", lambda: self.driver.find_elements(by, selector)
        )[0]

    def click(self, label, within="main"):
        def attempt():
            with suppress(StaleElementReferenceException):
                self.find(f"//{within}//*[self::a or self::button][normalize-space() = '{label}']", By.XPATH).click()
                return True

        eventually(label, attempt)

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def focused(self):
        return self.script("const it = document.querySelector(':focus'); return it?.ariaLabel ?? it?.textContent ?? ''")

    def tab_to(self, label):
        for _ in range(40):
            webdriver.ActionChains(self.driver).send_keys(Keys.TAB).perform()
            if label in self.focused():
                return
        raise AssertionError(f"Tab does not reach {label}")

    def write_sql(self, sql):
        self.find("textarea").send_keys(Keys.CONTROL, "a")
        self.driver.execute_cdp_cmd("Input.insertText", {"text": sql})
