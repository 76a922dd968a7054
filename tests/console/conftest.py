"""A real cluster and a browser for each test. The binary is FRESHET_BINARY, or else the debug build."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Page, Request, expect

import processes
from browser import chromium, sign_in
from processes import Cluster

BINARY = Path(os.environ.get("FRESHET_BINARY", Path(__file__).parents[2] / "target/debug/freshet"))
PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def cluster() -> Iterator[Cluster]:
    """One coordinator, and one worker with 8 slots that may use `cluster.folder` and `cluster.output`."""
    with processes.cluster(BINARY) as started:
        started.add_workers(1, slots=8)
        yield started


@pytest.fixture
def visitor(browser: Browser, cluster: Cluster) -> Iterator[Page]:
    """A page that is not signed in. A script error, a breach of the policy or a foreign request fails the test."""
    faults: list[str] = []

    def on_message(message: ConsoleMessage) -> None:
        # The browser logs each refused call, which the console shows in its own way.
        refused_call = message.text.startswith("Failed to load resource") and "/api/v1/" in message.location["url"]
        if message.type == "error" and not refused_call:
            faults.append(f"{message.text} at {message.location['url']}")

    def on_request(request: Request) -> None:
        if not request.url.startswith(tuple(f"http://{node.address}/" for node in cluster.coordinators)):
            faults.append(f"a request for {request.url}")

    with browser.new_context(base_url=cluster.url, viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", on_message)
        context.on("request", on_request)
        context.on("weberror", lambda thrown: faults.append(thrown.error.stack or thrown.error.message))
        yield context.new_page()
    assert faults == []


@pytest.fixture
def page(visitor: Page, cluster: Cluster) -> Page:
    """Signed in as the admin, on the list of jobs. `page.goto("/#/workers")` goes to another page."""
    sign_in(visitor, cluster.url, cluster.token)
    return visitor
