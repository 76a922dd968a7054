#!/usr/bin/env python3
"""Runs a shop's jobs on a cluster, and saves a picture of the console as docs/console.png.

With --all, it also saves every page, in light and in dark, for a look after a change to the console.
"""

import argparse
import io
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

from browser import chromium, sign_in
from cache import BENCH
from processes import Cluster, cluster, wait_until

# Visits come as fast as they are read, so that the graph has a bottleneck to show.
TABLES = """
CREATE TABLE orders (
  id BIGINT, shop INT, customer INT, cents INT, placed_at TIMESTAMP(3),
  WATERMARK FOR placed_at AS placed_at - INTERVAL '2' SECOND
) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}', 'fields.shop.min' = '1', 'fields.shop.max' = '400',
  'fields.customer.min' = '1', 'fields.customer.max' = '50000', 'fields.cents.min' = '99', 'fields.cents.max' = '9999');

CREATE TABLE visits (shop INT, seen_at TIMESTAMP(3), WATERMARK FOR seen_at AS seen_at - INTERVAL '5' SECOND)
WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000', 'fields.shop.min' = '1', 'fields.shop.max' = '400');

CREATE TABLE {sink} WITH ('connector' = 'blackhole') AS
"""

CONVERSION = """SELECT o.window_end, o.shop, o.revenue, 100.0 * o.sales / v.visitors AS percent
FROM (SELECT window_start, window_end, shop, COUNT(*) AS sales, SUM(cents) AS revenue
      FROM TUMBLE(TABLE orders, DESCRIPTOR(placed_at), INTERVAL '2' SECOND)
      GROUP BY window_start, window_end, shop) AS o
JOIN (SELECT window_start, window_end, shop, COUNT(*) AS visitors
      FROM TUMBLE(TABLE visits, DESCRIPTOR(seen_at), INTERVAL '2' SECOND)
      GROUP BY window_start, window_end, shop) AS v
ON o.shop = v.shop AND o.window_start = v.window_start AND o.window_end = v.window_end"""

SPENDING = "SELECT customer, SUM(cents) AS spent{}\nFROM orders\nGROUP BY customer"

# Each job's team, parallelism, orders a second and query.
JOBS = {
    "conversion": ("growth", 2, 30000, CONVERSION),
    "spending": ("growth", 1, 800, SPENDING.format("")),
    "large-orders": ("risk", 1, 2500, "SELECT * FROM orders WHERE cents > 9000"),
    "signatures": ("risk", 1, 900, "SELECT id, SHA256(REPEAT(CAST(id AS STRING), 200)) AS signature FROM orders"),
    "vouchers": ("growth", 1, 50, "SELECT CAST('V-' || CAST(cents AS STRING) AS INT) AS voucher FROM orders"),
    "archive": ("risk", 1, 100, "SELECT * FROM orders"),
}

PAGES = [
    *["jobs", "workspace", "catalog", "workers", "api"],
    *[f"jobs/conversion/{tab}" for tab in ["graph", "charts", "checkpoints", "logs", "profile"]],
    *["jobs/spending/versions", "jobs/vouchers/doctor", "jobs/vouchers/errors"],
    *["alerts/firing", "alerts/rules", "alerts/webhooks", "access/tokens", "access/teams", "access/audit"],
]


def script(name: str, rate: int, query: str) -> dict[str, object]:
    sql = TABLES.format(rate=rate, sink=name.replace("-", "_")).lstrip() + query + ";\n"
    return {"sql": sql, "settings": {"execution.checkpointing.interval": "2s"}}


def open_shop(nodes: Cluster) -> str:
    """Returns an admin's token, once the jobs have run for a while."""
    nodes.add_workers(2, slots=4)
    tokens = {}
    for name, role, team in [("ops", "admin", None), ("etl", "developer", "growth"), ("ci", "developer", "risk")]:
        if team:
            nodes.api("PUT", f"teams/{team}", {"slots": 4})
        tokens[team] = nodes.api("POST", "tokens", {"name": name, "role": role, "team": team})["secret"]
    for name, (team, parallelism, rate, query) in JOBS.items():
        job = {"name": name, "parallelism": parallelism, "script": script(name, rate, query)}
        nodes.api("POST", "jobs", job, tokens[team])
    when = {"kind": "metric", "metric": "watermark_delay_seconds", "comparison": ">", "threshold": 60}
    nodes.api("PUT", "rules/late-results", {"when": when})
    nodes.api("PUT", "webhooks/billing-chat", {"url": f"{nodes.url}/chat", "jobs": "billing-*"})
    nodes.wait_for_checkpoint("spending")
    edited = script("spending", 800, SPENDING.format(", MAX(cents) AS largest"))
    nodes.api("POST", "jobs/spending/upgrade", {"to": {"script": edited}})
    nodes.api("POST", "jobs/archive/stop")
    nodes.api("POST", "jobs/conversion/savepoint")
    wait_until(lambda: nodes.status("conversion")["last_checkpoint"] > 20, every=1)
    return str(tokens[None])


def visit(page: Page, address: str) -> None:
    page.evaluate("(address) => (location.hash = `#/${address}`)", address)
    if address.endswith("profile"):
        page.get_by_role("button", name="Record").click()
    # There is no one sign that a page is whole, and a picture that is taken too soon only looks poor.
    page.wait_for_timeout(1000)
    expect(page.locator(".loading")).to_have_count(0, timeout=60_000)


def save_small(picture: bytes, path: Path) -> None:
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=BENCH.parent / "target/release/freshet")
    parser.add_argument("--all", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with cluster(options.binary) as nodes, chromium() as browser:
        page = browser.new_page(viewport={"width": 1360, "height": 1090})
        sign_in(page, nodes.url, open_shop(nodes))
        visit(page, "jobs/conversion")
        save_small(page.screenshot(), BENCH.parent / "docs/console.png")
        for address in PAGES if options.all else []:
            visit(page, address)
            for theme in ("light", "dark"):
                page.emulate_media(color_scheme=theme)
                page.screenshot(path=options.all / f"{address.replace('/', '-')}-{theme}.png", full_page=True)


if __name__ == "__main__":
    main()
