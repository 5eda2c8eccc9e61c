"""Measures the plan viewer in Chromium, and prints Markdown with each figure beside its target.

Times are taken in the page. They end after the frame that shows the result, and start at the navigation or at the
click's own time stamp. The exit status is 1 if a run fails or the page has an error. A missed target is only reported.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Error, Locator, Page, Position, ViewportSize, sync_playwright

from benchmarks.planning import models, workloads
from benchmarks.planning.command import REPOSITORY, CommandError, progress, run
from benchmarks.planning.described import DescriptionError
from benchmarks.planning.markdown import Section, cores, milliseconds, paragraph, table, verdict

DEFAULT_BINARY = REPOSITORY / "build/bin/shardwright"
CLUSTER = "v5p:4x4x8"
MLPERF, MLPERF_CLUSTER = "mlperf_dlrm_dcnv2", "v5e:2x4"
WINDOW: ViewportSize = {"width": 1280, "height": 900}
ENVIRONMENT = os.environ | {"TPU_LIBRARY_PATH": "libtpu-is-withheld"}
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

MOST_BYTES = 5e6
USABLE_SECONDS, CLICK_SECONDS, REPLAN_SECONDS = 1.0, 0.1, 1.0

# A task that is posted from a frame's callback runs once that frame is painted. The page's script runs before
# DOMContentLoaded, and a listener that captures runs before the page's own.
STOPWATCH = """
  const painted = (start) => new Promise((done) =>
    requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000))));
  const planned = () => new Promise((done) => {
    const status = document.querySelector("[role=status]");
    const look = () => status.matches(".busy") || done();
    new MutationObserver(look).observe(status, { childList: true });
  });
  addEventListener("DOMContentLoaded", () => (window.measured = painted(0)));
  addEventListener("click", ({ timeStamp }) => {
    window.measured = location.protocol === "file:" ? painted(timeStamp) : planned().then(() => painted(timeStamp));
  }, true);
"""


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-headless-shell")
    if program is None:
        raise CommandError("chromium is not installed; run scripts/setup test")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


def compile_page(binary: Path, model: Path, cluster: str, scratch: Path) -> Path:
    folder = scratch / "compiled"
    run([binary, "compile", model, "--cluster", cluster, "-o", folder, "--json"], ENVIRONMENT)
    return folder / "plan.html"


@contextmanager
def serving(binary: Path, model: Path, cluster: str) -> Iterator[str]:
    """The address of a server of this model."""
    words = [str(binary), "view", str(model), "--cluster", cluster, "--serve", "--no-open"]
    with subprocess.Popen(words, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline() if process.stderr else ""
            address = re.search(r"http://127\.0\.0\.1:\d+/\S*", line)
            if address is None:
                raise CommandError(f"the server did not start: {line}")
            yield address[0]
        finally:
            process.kill()


@contextmanager
def opened(browser: Browser, address: str) -> Iterator[Page]:
    """A page with nothing cached."""
    errors: list[str] = []
    with browser.new_context(viewport=WINDOW) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.add_init_script(STOPWATCH)
        page.goto(address)
        errors += page.get_by_role("alert").all_text_contents()
        if not errors:
            yield page
        else:
            raise CommandError(f"the page does not open: {errors[0]}")
    if errors:
        raise CommandError(f"the page has an error: {errors[0]}")


def measured(page: Page) -> float:
    return float(page.evaluate("window.measured"))


def time_click(target: Locator, position: Position | None = None) -> float:
    def view() -> str:
        return re.sub(r"\bat=[^&]*|[#&]", "", target.page.evaluate("location.hash"))

    before = view()
    target.click(position=position)
    seconds = measured(target.page)
    if view() == before:
        raise CommandError(f"a click on {target} changed nothing")
    return seconds


def time_page(browser: Browser, file: Path, repeats: int) -> dict[str, list[float]]:
    """Each repeat opens the page anew, so the slower first click of each kind counts."""
    times: dict[str, list[float]] = {
        name: [] for name in ["open", "choose a device", "choose a table", "sort", "turn a page"]
    }
    for _ in range(repeats):
        with opened(browser, file.as_uri()) as page:
            times["open"].append(measured(page))
            devices, tables = (
                page.locator("#memory [role=slider]"),
                page.get_by_role("table", name="Tables", exact=True),
            )
            turn = page.locator('#tables [data-key="Next"][aria-disabled="false"]')
            for i in range(4):
                times["choose a device"].append(time_click(devices, {"x": 50 + 120 * i, "y": 50}))
            for button in tables.locator("tbody button").all()[:4]:
                times["choose a table"].append(time_click(button))
            for button in tables.locator("thead button").all():
                times["sort"].append(time_click(button))
            for _ in range(4):
                if turn.count():
                    times["turn a page"].append(time_click(turn))
    return times


def time_planning(browser: Browser, binary: Path, repeats: int) -> dict[str, list[float]]:
    changes = {
        "a pin": ("hints", '{"format": 1, "tables": {"table_20": "column"}}'),
        "the batch": ("batch", "32768"),
        "the cluster": ("cluster", "v5e:4x4"),
    }
    times: dict[str, list[float]] = {name: [] for name in changes}
    with serving(binary, models.example(MLPERF), MLPERF_CLUSTER) as address:
        for name, (field, value) in list(changes.items()) * repeats:
            with opened(browser, address) as page:
                page.locator(f'#what-if [name="{field}"]').fill(value)
                times[name].append(time_click(page.get_by_role("button", name="Plan again", exact=True)))
                status = page.locator("#what-if [role=status]").inner_text()
                if not status.startswith("Planned again"):
                    raise CommandError(f"changing {name} gave no plan: {status}")
    return times


def row(name: str, seconds: Sequence[float], target: float) -> list[str]:
    """The target is for the worst."""
    worst = max(seconds)
    met = verdict(f"within {milliseconds(target)}", worst <= target)
    return [name, str(len(seconds)), milliseconds(statistics.median(seconds)), milliseconds(worst), met]


def report(binary: Path, model: Path, scratch: Path, repeats: int) -> Section:
    progress(f"compiling {model.stem} for {CLUSTER}")
    file = compile_page(binary, model, CLUSTER, scratch)
    size, tables = file.stat().st_size, len(models.tables_of(models.read(model)))
    with chromium() as browser:
        version = browser.version
        progress("timing the page")
        clicks = time_page(browser, file, repeats)
        progress(f"planning {MLPERF} again")
        planning = time_planning(browser, binary, repeats)
    rows = [
        row("open, until usable", clicks.pop("open"), USABLE_SECONDS),
        *(row(name, seconds, CLICK_SECONDS) for name, seconds in clicks.items() if seconds),
        *(row(f"MLPerf: change {name}", seconds, REPLAN_SECONDS) for name, seconds in planning.items()),
    ]
    setting = (
        f"`{model.stem}`, with {tables:,} tables, on `{CLUSTER}`; MLPerf starts on `{MLPERF_CLUSTER}`. "
        f"Chromium {version} without a GPU, on {cores()}. "
        f"The page weighs {size / 1e6:.2f} MB ({verdict(f'under {MOST_BYTES / 1e6:.0f} MB', size < MOST_BYTES)})."
    )
    return Section("The viewer", [paragraph(setting), table(["", "runs", "median", "worst", "target"], rows)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.viewer", description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, default=DEFAULT_BINARY, help="the program to measure")
    add("--described", type=Path, metavar="FILE", help="in place of many_tables; see benchmarks.planning.described")
    add("--repeats", type=int, default=5, help="times that each page is opened (default: 5)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        with tempfile.TemporaryDirectory(prefix="viewer-") as folder:
            scratch, model = Path(folder), models.example("many_tables")
            if options.described:
                model = workloads.from_description(options.described, scratch).model
            print(report(options.binary.resolve(), model, scratch, options.repeats))
    except (CommandError, DescriptionError, Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
