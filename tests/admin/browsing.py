"""The dashboard's page in a browser, and traffic for it to show."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By


class Page:
    """Selenium blocks the event loop that a gateway may share, and any of its calls first waits for a page that is
    loading. So what may start a request, or run just after one has started, goes to a thread."""

    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    async def open(self, gateway, width=1400):
        self.resize(width, 1000)
        await asyncio.to_thread(self.driver.get, gateway.admin_url)

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def reset(self):
        self.driver.get("about:blank")
        self.errors()
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": 0, "y": 0})

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)"
        return self.run(script, selector)

    async def until(self, condition, describe=lambda: ""):
        for _ in range(400):
            if found := await asyncio.to_thread(condition):
                return found
            await asyncio.sleep(0.05)
        pytest.fail(f"the page never got there: {await asyncio.to_thread(describe)}")

    async def shows(self, selector, words):
        await self.until(lambda: any(words in text for text in self.texts(selector)), lambda: self.texts(selector))

    async def button(self, within, label):
        script = """return [...document.querySelectorAll(arguments[0] + " button")]
            .find(b => b.textContent === arguments[1] && b.ariaDisabled !== "true" && b.checkVisibility())"""
        return await self.until(lambda: self.run(script, within, label), lambda: self.texts(within))

    async def press(self, within, label):
        await asyncio.to_thread((await self.button(within, label)).click)

    async def force(self, name, label):
        await self.press(f"[data-name={name}]", label)
        await self.press("#confirm", f"{label} {name}")

    def overflow(self):
        return self.run("return document.documentElement.scrollWidth - document.documentElement.clientWidth")

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


class FirefoxPage(Page):
    """Firefox has neither Chromium's protocol nor its log, so these go through WebDriver BiDi."""

    def __init__(self, driver):
        super().__init__(driver)
        self._errors = []
        driver.script.add_javascript_error_handler(lambda entry: self._errors.append(entry.text))
        driver.script.add_console_message_handler(
            lambda entry: entry.level == "error" and self._errors.append(entry.text)
        )

    def resize(self, width, height):
        size = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=size)

    def reset(self):
        self.driver.get("about:blank")
        self.errors()
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(0, 0)
        actions.perform()

    def errors(self):
        found, self._errors = self._errors, []
        return found


@asynccontextmanager
async def traffic(gateway, *paths):
    async def send():
        while True:
            for path in paths:
                await gateway.get(path)
            await asyncio.sleep(0.05)

    sending = asyncio.create_task(send())
    try:
        yield
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
