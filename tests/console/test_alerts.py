"""Rules and webhooks, from the form to the alert that a real server receives."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import pytest
from playwright.sync_api import Page, expect

import jobs
from jobs import button, confirm, rows
from processes import Cluster, wait_until

Received = list[tuple[str, dict[str, Any]]]


@pytest.fixture
def receiver() -> Iterator[tuple[str, Received]]:
    """Its URL, and the X-Key header and body of each alert that it has been sent."""
    received: Received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            received.append((self.headers["X-Key"], json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_a_rule_fires_and_its_webhook_is_told(page: Page, cluster: Cluster, receiver: tuple[str, Received]) -> None:
    url, received = receiver
    dialog = page.get_by_role("dialog")
    cluster.submit("orders", jobs.totals())
    page.goto("/#/alerts/webhooks")
    button(page, "New webhook").click()
    dialog.get_by_label("Name").fill("chat")
    dialog.get_by_label("URL").fill(f"{url}/hunter2")
    dialog.get_by_label("Headers").fill("X-Key hunter3")
    button(dialog, "Save webhook").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Header 1 has no colon")
    dialog.get_by_label("Headers").fill("X-Key: hunter3\n")
    confirm(page, "Save webhook")
    button(page, "Test chat").click()
    expect(rows(page, "webhooks")).to_contain_text(["Arrived"])
    assert [(key, alert["status"]) for key, alert in received] == [("hunter3", "test")]
    assert "hunter" not in page.content()

    page.get_by_role("tab", name="Rules").click()
    button(page, "New rule").click()
    dialog.get_by_label("Name").fill("flowing")
    dialog.get_by_label("Metric", exact=True).select_option("Rows read")
    dialog.get_by_label("Threshold", exact=True).fill("10")
    dialog.get_by_label("For seconds").fill("0")
    dialog.get_by_label("chat").check()
    confirm(page, "Save rule")
    page.get_by_role("tab", name="Firing").click()
    expect(rows(page, "Firing alerts")).to_contain_text(["Rule flowing"])
    wait_until(lambda: any(alert["rule"] == "flowing" for _, alert in received))

    page.get_by_role("tab", name="Rules").click()
    button(page, "Edit flowing").click()
    dialog.get_by_label("When").select_option("log")
    dialog.get_by_label("Pattern").fill("time(d )?out")
    confirm(page, "Save rule")
    [saved] = cluster.api("GET", "rules")
    assert saved["rule"]["webhooks"] == ["chat"]
    when = {"kind": "log", "level": "error", "pattern": "time(d )?out", "count": 1, "within_ms": 300_000}
    assert saved["rule"]["when"] == when

    for tab, name, noun in [("Rules", "flowing", "rule"), ("Webhooks", "chat", "webhook")]:
        page.get_by_role("tab", name=tab).click()
        button(page, f"Delete {name}").click()
        confirm(page, f"Delete {noun}")
        assert cluster.api("GET", f"{noun}s") == []
