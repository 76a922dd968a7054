"""What can be done to a job from its page. Each effect is checked through the API."""

from playwright.sync_api import Page, expect

import jobs
from jobs import button, confirm, rows
from processes import Cluster, wait_until


def test_savepoint_rescale_stop_start_restore_and_cancel(page: Page, cluster: Cluster) -> None:
    def act(action: str, confirmation: str, state: str) -> None:
        button(page, action).click()
        confirm(page, confirmation)
        expect(page.locator(".page-header .badge")).to_have_text(state)
        wait_until(lambda: cluster.status("orders")["state"] == state.lower())

    jobs.run(cluster)
    page.goto("/#/jobs/orders/checkpoints")
    expect(rows(page, "Checkpoints").first).to_be_visible()
    act("Savepoint", "Take savepoint", "Running")
    [savepoint] = [each for each in cluster.api("GET", "jobs/orders/checkpoints") if each["kind"] == "savepoint"]
    expect(rows(page, "Savepoints")).to_contain_text([savepoint["url"]])

    button(page, "Rescale").click()
    page.get_by_label("Parallelism").fill("3")
    confirm(page, "Rescale job")
    expect(page.locator(".page-header")).to_contain_text("3 slots")

    act("Stop", "Stop job", "Stopped")
    expect(button(page, "Stop")).to_have_count(0)
    act("Start", "Start job", "Running")

    button(page, "Cancel").click()
    confirm(page, "Keep job")
    assert cluster.status("orders")["state"] == "running"
    act("Cancel", "Cancel job", "Cancelled")
    expect(page.get_by_role("group", name="Actions").get_by_role("button")).to_have_count(0)

    act(f"Restore from savepoint {savepoint['id']}", "Restore job", "Running")
    assert savepoint["url"] in cluster.api("GET", "jobs/orders/versions")[-1]["cause"]


def test_versions_are_compared_and_a_rollback_that_loses_state_needs_consent(page: Page, cluster: Cluster) -> None:
    jobs.run(cluster)
    cluster.run("upgrade", "orders", "-", "--allow-state-loss", script=jobs.totals(key="v"))
    page.goto("/#/jobs/orders/versions")
    changes = page.get_by_role("table", name="Changes")
    expect(changes.locator(".ok")).to_contain_text(["SELECT v AS k", "GROUP BY v"])
    expect(changes.locator(".error")).to_contain_text(["SELECT k AS k", "GROUP BY k"])
    button(page, "Show version 1").click()
    expect(page.locator("pre").first).to_contain_text("GROUP BY k")

    button(page, "Roll back to version 1").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("list", name="Upgrade report")).to_contain_text("Dropped")
    button(dialog, "Roll back").click()
    expect(dialog.get_by_role("checkbox")).to_be_focused()
    assert cluster.status("orders")["version"] == 2
    dialog.get_by_role("checkbox").check()
    confirm(page, "Roll back")
    expect(rows(page, "Versions").first).to_contain_text("3 Present")
    assert "GROUP BY k" in cluster.api("GET", "jobs/orders/versions/3")["sql"]


def test_a_job_is_stopped_by_keyboard_alone(page: Page, cluster: Cluster) -> None:
    def tab_to(name: str) -> None:
        target = page.get_by_role("main").get_by_text(name, exact=True).first
        target.wait_for()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                return expect(target).to_have_css("outline-style", "solid")
        raise AssertionError(f"Tab never reaches {name}")

    jobs.run(cluster)
    tab_to("orders")
    page.keyboard.press("Enter")
    tab_to("Graph")
    for key, title in [("ArrowRight", "Charts"), ("End", "CPU profile"), ("ArrowRight", "Graph")]:
        page.keyboard.press(key)
        expect(page.get_by_role("tab", name=title, selected=True)).to_be_focused()
        expect(page.get_by_role("tabpanel", name=title)).to_be_visible()

    tab_to("Stop")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(button(page, "Stop")).to_be_focused()
    for key in ["Enter", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(button(page, "Start")).to_be_focused()
    assert cluster.status("orders")["state"] == "stopped"
