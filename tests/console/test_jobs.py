"""The list of jobs, and what a job's page shows."""

import re

from playwright.sync_api import Page, expect

import jobs
from jobs import button, rows
from processes import Cluster

SOME_RATE = re.compile(r"[1-9][\d.]*K?/s")


def test_the_list_filters_and_sorts_and_keeps_that_in_its_address(page: Page, cluster: Cluster) -> None:
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    cluster.submit("job-10", jobs.totals(), 2)
    cluster.submit("job-9", jobs.totals())
    jobs.fail(cluster, "broken")
    listed = rows(page, "Jobs")
    expect(listed).to_contain_text([re.compile("broken.*Failed"), re.compile("job-9.*Running"), "job-10"])
    expect(listed.last).to_contain_text(SOME_RATE)

    button(page, "Slots").click()
    page.get_by_label("Filter by name").fill("JOB")
    page.reload()
    expect(listed.locator("td:first-child")).to_have_text(["job-10", "job-9"])
    page.get_by_label("Show").select_option("With findings")
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.get_by_label("Filter by name").clear()
    listed.get_by_role("link", name="Failed").click()
    expect(page.get_by_role("article")).to_contain_text(re.compile("Critical.*twelve.*What to do", re.S))

    page.get_by_role("tab", name="Errors").click()
    expect(rows(page, "Errors")).to_contain_text(["twelve"])
    page.get_by_role("tab", name="Logs").click()
    lines = page.get_by_role("region", name="Log").get_by_role("listitem")
    expect(lines.filter(has_text="INFO").first).to_be_visible()
    page.get_by_label("Level").select_option("Warnings and errors")
    expect(lines.filter(has_text="INFO")).to_have_count(0)
    expect(lines.last).to_contain_text("twelve")
    page.get_by_label("Search the log").fill("no line has this")
    expect(page.get_by_text("No recent line matches")).to_be_visible()


def test_the_graph_and_charts_show_what_is_measured(page: Page, cluster: Cluster) -> None:
    jobs.run(cluster, parallelism=2)
    page.get_by_role("link", name="orders").click()
    graph, details = page.get_by_role("region", name="Graph"), page.get_by_role("complementary", name="Operator")
    kinds = [operator["kind"] for operator in cluster.api("GET", "jobs/orders/graph")["operators"]]
    expect(graph.locator(".operator")).to_contain_text(kinds)
    expect(graph.locator("text", has_text="hash")).to_contain_text(SOME_RATE)
    # The busiest operator starts out selected, and a click on it would close its details.
    graph.locator(".operator").first.click()
    graph.get_by_role("button", name="GroupAggregate").click()
    expect(details).to_contain_text("50 keys")
    expect(details.get_by_role("listitem")).to_contain_text([cluster.workers[0].address] * 2)

    details.get_by_role("link", name="Charts").click()
    expect(page.get_by_label("Operator").locator(":checked")).to_contain_text("GroupAggregate")
    expect(page.get_by_role("figure", name="Rows", exact=True).locator("figcaption")).to_contain_text(SOME_RATE)
    page.get_by_label("Operator").select_option("The whole job")
    chart = page.get_by_role("figure", name="Checkpoint size")
    chart.press("ArrowLeft")
    expect(chart.locator("figcaption")).to_contain_text(re.compile(r"\d\d:\d\d:\d\d.*B"))


def test_updates_keep_the_focus_the_selection_and_the_scroll(page: Page, cluster: Cluster) -> None:
    page.set_viewport_size({"width": 900, "height": 240})
    cluster.submit("middle", jobs.totals())
    link = page.get_by_role("link", name="middle")
    link.select_text()
    link.focus()
    page.evaluate("document.querySelector('.table').scrollLeft = 20; scrollTo(0, 50)")
    cluster.submit("first", jobs.totals())
    cluster.submit("zebra", jobs.totals())
    expect(rows(page, "Jobs")).to_contain_text(["first", "middle", "zebra"])
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())") == "middle"
    assert page.evaluate("document.querySelector('.table').scrollLeft") == 20
    assert page.evaluate("scrollY") >= 50


def test_a_busy_job_is_marked_and_its_flame_graph_zooms_and_searches(page: Page, cluster: Cluster) -> None:
    cluster.submit("hashing", jobs.HASHING)
    page.goto("/#/jobs/hashing")
    expect(page.locator(".operator").first).to_contain_text("Saturated")
    page.get_by_role("tab", name="CPU profile").click()
    page.get_by_label("How long").select_option("for 1 s")
    button(page, "Record").click()
    flame = page.get_by_role("group", name="Flame graph")
    expect(rows(page, "Hottest functions").first).to_be_visible()
    cluster.run("cancel", "hashing")

    page.get_by_label("Find a function").fill("MD5")
    expect(page.get_by_text(re.compile(r"In [1-9]\d*% of the samples"))).to_be_visible()
    found = flame.locator(".found").last
    name = found.get_attribute("aria-label") or ""
    found.click()
    focused = flame.locator(":focus")
    expect(focused).to_have_attribute("aria-label", name)
    expect(focused).to_have_attribute("style", re.compile("width: 100%"))
    page.keyboard.press("ArrowUp")
    expect(focused).to_have_class(re.compile("above"))
    page.keyboard.press("Escape")
    expect(focused).to_have_attribute("aria-label", re.compile(r"100.0% .* all"))
    expect(flame.locator(".above")).to_have_count(0)
