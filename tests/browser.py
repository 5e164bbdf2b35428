"""Open a page in headless Chromium and list its faults. All tests of a process share one browser."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

FIND_LAYOUT_FAULTS = """() => {
  const faults = [], root = document.documentElement;
  if (root.scrollWidth > root.clientWidth)
    faults.push(["overflow", `the page is ${root.scrollWidth} px wide in a window of ${root.clientWidth}`]);
  for (const svg of document.querySelectorAll("svg")) {
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll("text")]
      .map(element => ({text: element.textContent, box: element.getBoundingClientRect()}))
      .filter(label => label.text.trim() && label.box.width);
    labels.forEach(({text, box}, index) => {
      if (Math.max(frame.left - box.left, box.right - frame.right, frame.top - box.top,
                   box.bottom - frame.bottom) > 1)
        faults.push(["clipped", text]);
      for (const other of labels.slice(index + 1)) {
        const xOverlap = Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left);
        const yOverlap = Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top);
        if (xOverlap > 1 && yOverlap > 1.5) faults.push(["overlap", `${text} | ${other.text}`]);
      }
    });
  }
  return faults;
}"""

# Playwright's event loop stays running in its thread, where it would break tests that use asyncio or Dask.
BROWSER_THREAD = ThreadPoolExecutor(1)


class Fault(NamedTuple):
    """`kind` is console, request, overflow, overlap (of two SVG labels) or clipped (by the SVG's frame)."""

    kind: str
    width: int
    detail: str


def find_page_faults(path, width=(1280, 390), screenshot=None):
    """Check a file at one viewport width or several. `{width}` in the PNG path `screenshot` is filled in."""
    widths = [width] if isinstance(width, int) else width
    return run_in_browser(
        lambda browser: [fault for each in widths for fault in _check_page(browser, path, each, screenshot)]
    )


def run_in_browser(function):
    """Return `function(browser)`, called in the thread of the shared Playwright browser."""
    return BROWSER_THREAD.submit(lambda: function(_launch_browser())).result()


@cache
def _launch_browser():
    """The driver closes the browser when this process exits."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    driver = pytest.importorskip("playwright.sync_api").sync_playwright().start()
    return driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


def _check_page(browser, path, width, screenshot):
    url = Path(path).resolve().as_uri()
    faults = []

    def block_other_requests(route):
        if route.request.url == url:
            route.continue_()
        else:
            faults.append(("request", route.request.url))
            route.abort()

    with browser.new_page(viewport={"width": width, "height": 900}, offline=True) as page:
        page.route("**/*", block_other_requests)
        page.on("websocket", lambda socket: faults.append(("request", socket.url)))
        page.on("pageerror", lambda error: faults.append(("console", error.message)))
        page.on("console", lambda entry: entry.type == "error" and faults.append(("console", entry.text)))
        page.goto(url)
        faults += page.evaluate(FIND_LAYOUT_FAULTS)
        if screenshot:
            page.screenshot(path=str(screenshot).replace("{width}", str(width)), full_page=True)
    return [Fault(kind, width, detail) for kind, detail in faults]
