"""Markup in what users write, or in their data, is shown as the text that it is."""

from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import Page, expect

import jobs
from processes import Cluster

MARKUP = "<marquee onstart=alert(1)>&amp;"


def test_markup_stays_text_on_every_page(page: Page, cluster: Cluster) -> None:
    def named(calls: str) -> str:
        return jobs.totals(calls).replace("events", f"`{MARKUP}`")

    jobs.run(cluster, "names", named(f"COUNT(*) AS `{MARKUP}`"))
    cluster.run("upgrade", "names", "-", script=named(f"COUNT(*) AS `{MARKUP}`, MAX(v) AS most"))
    jobs.fail(cluster, "broken", MARKUP)
    when = {"kind": "log", "level": "error", "pattern": MARKUP, "count": 1, "within_ms": 1000}
    cluster.api("PUT", "rules/markup", {"when": when})

    for address in [
        f"jobs/{quote(MARKUP)}",
        *(f"jobs/names/{tab}" for tab in ["graph", "charts", "versions"]),
        *(f"jobs/broken/{tab}" for tab in ["doctor", "errors", "logs"]),
        "alerts/firing",
        "alerts/rules",
    ]:
        page.goto(f"/#/{address}")
        expect(page.locator("[role=tabpanel], .page > .stack > .empty")).to_contain_text(MARKUP)
        expect(page.locator("marquee")).to_have_count(0)

    page.goto("/#/jobs/names/versions")
    jobs.button(page, "Roll back to version 1").click()
    expect(page.get_by_role("list", name="Upgrade report")).to_contain_text(MARKUP)
    expect(page.locator("marquee")).to_have_count(0)


def test_a_hot_key_stays_text(page: Page, cluster: Cluster) -> None:
    script = f"""CREATE TABLE events (k INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000');
        CREATE VIEW keyed AS SELECT IF(MOD(k, 20) = 0, CAST(MOD(k, 999) AS STRING), '{MARKUP}') AS name, k FROM events;
        CREATE TABLE hashes WITH ('connector' = 'blackhole') AS SELECT name, MD5(REPEAT(CAST(k AS STRING), 500)) AS hash
        FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY name ORDER BY PROCTIME() DESC) AS n FROM keyed) WHERE n = 1;"""
    cluster.submit("skewed", script, 2)
    page.goto("/#/jobs/skewed/doctor")
    expect(page.locator(".finding .plain code").first).to_contain_text(MARKUP)
    expect(page.locator("marquee")).to_have_count(0)


def test_no_module_turns_a_string_into_markup() -> None:
    """The policy would refuse it in Chromium, but not every browser enforces that."""
    modules = list((Path(__file__).parents[2] / "crates/freshet-server/console").rglob("*.js"))
    sinks = ["innerHTML", "outerHTML", "insertAdjacentHTML", "document.write", "DOMParser", "srcdoc", "eval("]
    assert modules
    assert [(module.name, sink) for module in modules for sink in sinks if sink in module.read_text()] == []
