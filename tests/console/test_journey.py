"""From an empty notebook to a job's second and third version."""

import re

from playwright.sync_api import Page, expect

from cells import ORDERS, cell, editor, new_notebook, paste, wait_until_saved
from jobs import button, confirm, rows
from processes import Cluster

TOTALS = """CREATE TABLE totals WITH ('connector' = 'blackhole') AS -- Größe 🌊
SELECT region, SUM(amuont) AS total FROM orders GROUP BY region;"""


def report_on(page: Page, sql: str) -> None:
    editor(page, 1).fill(sql)
    button(page, "Upgrade").click()
    expect(page.get_by_label("Job", exact=True)).to_have_value("totals")
    confirm(page, "Show the report")


def test_write_fix_preview_submit_watch_and_upgrade(page: Page, cluster: Cluster) -> None:
    page.get_by_role("link", name="Workspace").click()
    expect(page.get_by_text("No notebooks yet")).to_be_visible()
    new_notebook(page, f"SET 'execution.checkpointing.interval' = '500 ms';\n{ORDERS}", TOTALS)

    # The server counts bytes, and the line above has characters of two and of four.
    expect(page.locator(".underline.error")).to_have_text("amuont")
    expect(cell(page, 2).get_by_text('Did you mean "amount"?')).to_be_visible()
    button(page, "Line 2").click()
    page.keyboard.type("amount")
    expect(page.locator(".notice.error")).to_have_count(0)

    page.keyboard.press("Control+Enter")
    expect(rows(page, "Preview")).to_have_count(2)
    expect(cell(page, 2).get_by_text('Table "totals" is not written.')).to_be_visible()
    button(page, "Changes").click()
    expect(page.get_by_role("cell", name="+U").first).to_be_visible()
    button(page, "Changes").click()
    paste(page, 2, "1,10\n2,5\n3,7")
    expect(rows(page, "Preview").filter(has_text="west")).to_have_text("west17")
    expect(page.get_by_text("Finished", exact=True)).to_be_visible()

    button(page, "Submit").click()
    page.get_by_label("Name").fill("totals")
    page.get_by_label("Parallelism").fill("2")
    confirm(page, "Submit")
    wait_until_saved(page)
    page.get_by_role("link", name="totals").click()
    expect(page.get_by_text("Running", exact=True).first).to_be_visible()
    cluster.wait_for_checkpoint("totals")
    assert cluster.status("totals")["parallelism"] == 2

    page.get_by_role("link", name="Edit SQL").click()
    expect(editor(page, 1)).to_have_value(re.compile(r"CREATE TABLE orders.*SUM\(amount\)", re.S))
    sql = editor(page, 1).input_value()
    report_on(page, sql.replace("AS total", "AS total, SUM(amount) * 2 AS doubled"))
    expect(page.get_by_role("list", name="Upgrade report")).to_contain_text("Kept")
    assert cluster.status("totals")["version"] == 1
    confirm(page, "Upgrade")
    expect(page.get_by_text("Upgraded the job totals.")).to_be_visible()
    assert cluster.status("totals")["version"] == 2

    report_on(page, sql.replace("SELECT region", "SELECT id").replace("BY region", "BY id"))
    expect(page.get_by_text("This would lose state")).to_be_visible()
    button(page.get_by_role("dialog"), "Upgrade").click()
    expect(page.get_by_label("Upgrade anyway")).to_be_focused()
    assert cluster.status("totals")["version"] == 2
    page.keyboard.press("Space")
    confirm(page, "Upgrade")
    assert cluster.status("totals")["version"] == 3
