"""The dashboard's page in a browser, and traffic for it to show."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By

FIND = """const [selector, label] = arguments;
    const found = [...document.querySelectorAll(selector)]
        .find(e => (!label || e.textContent === label) && e.ariaDisabled !== "true" && e.checkVisibility());"""
CLICK = """if (!found) return false;
    found.scrollIntoView({ block: "nearest" });
    const { x, y, width, height } = found.getClientRects()[0];
    if (!found.contains(document.elementFromPoint(x + width / 2, y + height / 2))) return false;
    found.focus();
    found.click();
    return true;"""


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
        script = FIND + "return found"
        return await self.until(lambda: self.run(script, f"{within} button", label), lambda: self.texts(within))

    async def click(self, selector, label=None):
        """Once it shows and nothing covers it. WebDriver's own click measures first and presses later, so it misses
        when the page is redrawn in between. One script cannot be interrupted."""
        await self.until(lambda: self.run(FIND + CLICK, selector, label), lambda: self.texts(selector))

    async def press(self, within, label):
        await self.click(f"{within} button", label)

    async def point_at(self, within, label):
        """Moves the real pointer until it is on the button, and stops the page's clock: it has only just moved."""
        button = await self.button(within, label)
        self.run("const now = performance.now(); performance.now = () => now")

        def arrives():
            ActionChains(self.driver, duration=0).move_to_element(button).perform()
            return self.run("return arguments[0].matches(':hover')", button)

        await self.until(arrives)

    def rest_pointer(self):
        """Starts the page's clock again, a minute later."""
        self.run("performance.now = () => Performance.prototype.now.call(performance) + 60000")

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
