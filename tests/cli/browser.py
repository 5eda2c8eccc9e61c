"""Opens the viewer in the browser that SHARDWRIGHT_BROWSER names, and reads its text back into numbers."""

import math
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from command import succeed
from files import read_json, write_json
from plans import TWO_AXES
from playwright.sync_api import sync_playwright

ENGINE = os.environ.get("SHARDWRIGHT_BROWSER", "chromium")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.connectivity-service.enabled": False,
    "dom.events.testing.asyncClipboard": True,
}
TIMEOUT_SECONDS = 60
UNITS = {
    **{unit: 1024**power for power, unit in enumerate(["B", "KiB", "MiB", "GiB", "TiB"])},
    **{"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9, "ps": 1e-12, "%": 0.01, "×": 1, "": 1},
}

# For SHOP on 4 devices: a table of each kind, and a dense layer that is split.
MIXED = {
    "mesh": TWO_AXES,
    "tables": {
        "item": {"row_parts": 2, "column_parts": 1, "devices": [1, 3], "exchange": "fetch"},
        "user_id": {"row_parts": 1, "column_parts": 4, "devices": [0, 1, 2, 3], "exchange": "pool"},
        "user_age": "replicated",
    },
    "tensors": {"top.0.weight": ["model", None]},
}


def compile_into(folder, model, flags, hints=None):
    """The plan of a model, which is written beside `folder`."""
    write_json(f"{folder}.json", model)
    if hints:
        write_json(f"{folder}.hints.json", {"format": 1} | hints)
        flags += f" --hints {folder}.hints.json"
    succeed(f"compile {folder}.json {flags} -o {folder}")
    return read_json(f"{folder}/plan.json")


def sent(plan, use):
    """What a device sends for a collective in a step, worked out from its operand."""
    members = math.prod(size for axis, size in plan["mesh"] if axis in use["axes"])
    share = {"all_gather": 1, "all_reduce": 2 / members}.get(use["op"], 1 / members)
    return use["bytes"] * use["predicted_times"] * (members - 1) * share


def assert_shows(text, value):
    """A figure such as "1.20 MiB" is the value, rounded to the digits that it has."""
    if text == "<0.1%":
        assert 0 < value < 0.001
        return
    figure = re.fullmatch(r"([\d,]+(?:\.(\d+))?)\s?(\D*)", text)
    assert figure, f"{text!r} is not a figure"
    number, decimals, unit = figure.groups("")
    shown = float(number.replace(",", "")) * UNITS[unit]
    assert abs(shown - value) <= 0.5001 * 10 ** -len(decimals) * UNITS[unit], f"{text} is shown for {value}"
    if unit not in ["B", "ns", "%", "×", ""]:
        assert shown == pytest.approx(value, rel=0.006), f"{text} has fewer than three digits of {value}"


class Tab:
    """A page, with all that it asked for and complained of."""

    def __init__(self, page):
        self._page = page
        self.requests = []
        self.complaints = []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("dialog", lambda dialog: (self.complaints.append(f"a dialog: {dialog.message}"), dialog.dismiss()))

    @property
    def page(self):
        """Once the sections that are out of sight have caught up."""
        self._page.wait_for_selector("main[aria-busy=true]", state="detached")
        return self._page

    def figure(self, name):
        return self.page.locator(f'[data-figure="{name}"]').text_content()

    def table(self, name):
        return self.page.get_by_role("table", name=name, exact=True)

    def rows(self, table, only="tr"):
        """The text of each cell."""
        return self.table(table).evaluate(
            """(table, only) => [...table.tBodies[0].querySelectorAll(only)]
                 .map((row) => [...row.cells].map((cell) => cell.textContent.trim()))""",
            only,
        )

    def named_rows(self, table):
        return {name: cells for name, *cells in self.rows(table)}

    def listed(self):
        """The names in the list of tables."""
        return self.table("Tables").locator("tbody button").all_text_contents()

    def text(self, section):
        return self.page.locator(f"#{section}").text_content()

    def button(self, name, section=None):
        within = self.page.locator(f"#{section}") if section else self.page
        return within.get_by_role("button", name=name, exact=isinstance(name, str)).first

    def device(self, number):
        return self.button(re.compile(rf"^Device\s*{number}(\D|$)"), "memory")

    def show_all(self, section):
        more = self.button(re.compile(r"^Show .*more"), section)
        if more.count():
            more.click()

    def download(self, button, path=None):
        """What a button saves, under `path` or else under the name that the page gives it."""
        if ENGINE == "firefox":
            # Playwright misses Firefox's event, so the file is awaited. It is empty until it is whole.
            folder = self.page.context.downloads
            self.button(button).click()
            for _ in range(20 * TIMEOUT_SECONDS):
                if saved := [file for file in folder.glob("*.json") if file.stat().st_size]:
                    return read_json(shutil.move(saved[0], path or saved[0].name))
                time.sleep(0.05)
            pytest.fail(f"{button} saves nothing")
        with self.page.expect_download() as started:
            self.button(button).click()
        path = Path(path or started.value.suggested_filename).resolve()
        started.value.save_as(path)
        return read_json(path)

    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")


def start_browser(playwright, downloads):
    if ENGINE == "firefox":
        program = shutil.which("firefox-esr") or shutil.which("firefox")
        assert program, "Firefox is not installed; run scripts/setup firefox"
        return playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=program,
            firefox_user_prefs=FIREFOX_PREFERENCES,
            downloads_path=downloads,
        )
    assert ENGINE == "chromium", f"SHARDWRIGHT_BROWSER is {ENGINE}; choose chromium or firefox"
    # The shell is the same engine without the browser's own windows, which take half of the time.
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    assert program, "chromium is not installed; run scripts/setup test"
    return playwright.chromium.launch(executable_path=program, args=QUIET)


def launch():
    """The body of a module's fixture `browser`. Its parameter is ENGINE, so that `-k firefox` finds all its tests."""
    with tempfile.TemporaryDirectory() as downloads, sync_playwright() as playwright:
        browser = start_browser(playwright, downloads)
        permissions = ["clipboard-read"] if ENGINE == "chromium" else []
        context = browser.new_context(viewport={"width": 1280, "height": 900}, permissions=permissions)
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        context.downloads = Path(downloads)
        yield context
        browser.close()


def visits(browser):
    """The body of the fixture `visit`, which opens a folder's page, a file or an address.

    The test fails if a page writes to the console or opens a dialog, or if a file makes a request.
    """
    opened = []

    def visit(source, view="", *, width=None, scheme=None):
        tab = Tab(browser.new_page())
        if width:
            tab.page.set_viewport_size({"width": width, "height": 900})
        if scheme:
            tab.page.emulate_media(color_scheme=scheme)
        if "://" not in str(source):
            path = Path(source).resolve()
            source = (path / "plan.html" if path.is_dir() else path).as_uri()
        opened.append((tab, re.split("[?#]", source)[0]))
        tab.page.goto(f"{source}#{view}" if view else source)
        assert tab.page.get_by_role("alert").all_text_contents() == []
        return tab

    yield visit
    for tab, _ in opened:
        tab.page.close()
    for tab, address in opened:
        assert tab.complaints == []
        own = (
            {address}
            if address.startswith("file:")
            else {address + path for path in ["", "plan", "model", "advice", "all-advice"]}
        )
        assert {re.split("[?#]", url)[0] for url in tab.requests} <= own
