#!/usr/bin/env python3
"""With 100 running jobs, times each of the console's pages in Chromium, and prints the figures as Markdown.

A page is timed from the navigation until the browser has drawn its data. It is opened for the first time, in a console
that has been open for a moment. The last figure is for loading the whole console again.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator

from playwright.sync_api import Browser, Page

from browser import chromium, sign_in
from cluster import start_many_jobs
from figures import Figure, parse_options, show
from processes import Cluster, cluster

TARGET_MS = 200

# Each page's address, and an element that is there only once its data is.
PAGES = {
    "Jobs": ("jobs", "tbody tr:nth-child(100)"),
    "A job's graph": ("jobs/job-50/graph", ".operator"),
    "A job's charts": ("jobs/job-50/charts", ".chart"),
    "A job's findings": ("jobs/job-50/doctor", "[role=tabpanel] :is(.empty, .finding)"),
    "A job's checkpoints": ("jobs/job-50/checkpoints", "[aria-label=Checkpoints] td"),
    "A job's errors": ("jobs/job-50/errors", "[role=tabpanel] .stats"),
    "A job's log": ("jobs/job-50/logs", ".log li"),
    "A job's versions": ("jobs/job-50/versions", "[aria-label=Versions] td"),
    "The workspace": ("workspace", ".page:has(h1) .empty"),
    "The catalog": ("catalog", ".page:has(h1) .empty"),
    "Workers": ("workers", "[aria-label=Workers] td"),
    "Alerts": ("alerts", "[role=tabpanel] :is(.empty, td)"),
    "The audit log": ("access/audit", "[aria-label='Audit log'] td"),
    "The API": ("api", ".operation"),
}

# The page's own clock, once the frame that holds the element has been drawn.
STOPWATCH = """window.shown = (selector) => new Promise((resolve) => {
  new MutationObserver((_, observer) => {
    if (!document.querySelector(selector)) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }).observe(document, { childList: true, subtree: true });
});"""

NAVIGATE = """async ([address, selector]) => {
  const [start, end] = [performance.now(), shown(selector)];
  location.hash = `#/${address}`;
  return (await end) - start;
}"""


def signed_in(browser: Browser, nodes: Cluster) -> Page:
    """At an address that has no page, once the console has loaded its code, of which the API's page is the last."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.add_init_script(STOPWATCH)
    with page.expect_request_finished(lambda request: request.url.endswith("reference/schema.js")):
        sign_in(page, f"{nodes.url}/#/nowhere", nodes.token)
    return page


def time_page(browser: Browser, nodes: Cluster, address: str, selector: str) -> float:
    with signed_in(browser, nodes) as page:
        return float(page.evaluate(NAVIGATE, [address, selector]))


def time_reload(browser: Browser, nodes: Cluster) -> float:
    address, selector = PAGES["Jobs"]
    with signed_in(browser, nodes) as page:
        page.evaluate(NAVIGATE, [address, selector])
        page.add_init_script(f"{STOPWATCH} window.loaded = shown({selector!r});")
        page.reload(wait_until="commit")
        return float(page.evaluate("loaded"))


def figure(name: str, samples: list[float]) -> Figure:
    median = statistics.median(samples)
    measured = f"{median:.0f} ms (median of {len(samples)}; worst {max(samples):.0f} ms)"
    return Figure(name, measured, f"{TARGET_MS} ms", median <= TARGET_MS)


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    with cluster(options.binary) as nodes, chromium() as browser:
        start_many_jobs(nodes)
        for name, (address, selector) in PAGES.items():
            yield figure(name, [time_page(browser, nodes, address, selector) for _ in range(options.runs)])
        yield figure("Reloading the console at Jobs", [time_reload(browser, nodes) for _ in range(options.runs)])


if __name__ == "__main__":
    sys.exit(show(measure(parse_options(argparse.ArgumentParser(description=__doc__)))))
