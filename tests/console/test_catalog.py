"""The catalog's browser, and the form for a new table."""

from playwright.sync_api import Page, expect

import jobs
from cells import ORDERS, cell, editor, new_notebook
from jobs import button, confirm, rows
from processes import Cluster

TOTALS = "CREATE TABLE totals (region STRING, total INT) WITH ('connector' = 'blackhole');"
ODD = "it's `<b>odd</b>`"


def test_ddl_is_applied_browsed_and_traced(page: Page, cluster: Cluster) -> None:
    new_notebook(page, f"{ORDERS}\n{TOTALS}")
    button(page, "Apply to catalog").click()
    expect(page.get_by_role("list", name="Changes").get_by_role("listitem")).to_have_count(2)
    assert cluster.api("GET", "catalog")["tables"] == []
    confirm(page, "Apply")
    jobs.run(cluster, "sums", "INSERT INTO totals SELECT region, SUM(amount) FROM orders GROUP BY region")

    page.get_by_role("link", name="Catalog", exact=True).click()
    expect(rows(page, "Columns")).to_have_count(3)
    page.get_by_label("Find a name or a column").fill("AMOU")
    expect(page.get_by_role("navigation", name="Catalog").get_by_role("link")).to_have_count(1)
    page.get_by_role("tab", name="DDL").click()
    expect(page.get_by_role("region", name="DDL")).to_contain_text("'connector' = 'datagen'")
    page.get_by_role("tab", name="Lineage").click()
    amount = rows(page, "Lineage of columns").filter(has_text="amount")
    expect(amount).to_contain_text("totals.total by sums")
    amount.get_by_role("link", name="totals").click()
    expect(rows(page, "Lineage of columns").last).to_contain_text("orders.amount by sums")

    button(page, "Drop").click()
    expect(page.get_by_role("dialog")).to_contain_text("Used by the job sums")
    page.get_by_label("Apply it anyway").check()
    confirm(page, "Apply")
    page.get_by_role("link", name="Query").click()
    expect(editor(page, 1)).to_have_value("SELECT * FROM orders;")
    button(page, "Preview").click()
    expect(rows(page, "Preview").first).to_be_visible()
    assert [table["name"] for table in cluster.api("GET", "catalog")["tables"]] == ["orders"]


def test_the_form_follows_the_declarations_and_quotes_what_it_is_given(page: Page, cluster: Cluster) -> None:
    page.goto("/#/catalog")
    button(page, "New table").click()
    form = page.get_by_role("dialog")
    expect(form.get_by_label("Used for")).to_have_value("source")
    for connector in cluster.api("GET", "connectors")["connectors"]:
        form.get_by_label("Connector", exact=True).select_option(connector["name"])
        use = form.get_by_label("Used for").input_value()
        required = [option for option in connector["options"] if option["required"] and use in option["uses"]]
        expect(form.locator("[data-key] [required]")).to_have_count(len(required))

    form.get_by_label("Connector", exact=True).select_option("kafka")
    form.get_by_label("Used for").select_option("Reading")
    form.get_by_label("Name", exact=True).fill(ODD)
    form.get_by_label("Column name").fill("select")
    button(form, "Add a column").click()
    page.keyboard.type("at")
    page.keyboard.press("Tab")
    page.keyboard.type("TIMESTAMP(3)")
    form.get_by_label("Event time").select_option("at")
    form.get_by_label("Seconds that rows may be late").fill("120")
    form.get_by_label("topic", exact=True).fill("events")
    form.get_by_label("properties.bootstrap.servers").fill("unused.invalid:1")
    expect(form.get_by_label("format", exact=True).locator("option", has_text="parquet")).to_have_count(0)
    form.get_by_label("format", exact=True).select_option("csv")
    form.get_by_text("More options").click()
    form.get_by_label("csv.field-delimiter").fill("'")
    form.get_by_label("properties.#", exact=True).fill("client.id")
    page.keyboard.press("Enter")
    page.keyboard.type(ODD)
    button(form, "Create").click()
    expect(form.get_by_role("alert")).to_contain_text("properties.group.id")
    form.get_by_label("scan.startup.mode").select_option("latest-offset")
    confirm(page, "Create")

    expect(page.get_by_role("heading", level=2).last).to_contain_text("<b>odd</b>")
    [table] = cluster.api("GET", "catalog")["tables"]
    assert (table["name"], [column["name"] for column in table["columns"]]) == (ODD, ["select", "at"])
    assert table["watermark"]["column"] == "at"
    assert table["options"] == {
        "connector": "kafka",
        "topic": "events",
        "properties.bootstrap.servers": "unused.invalid:1",
        "properties.client.id": ODD,
        "format": "csv",
        "csv.field-delimiter": "'",
        "scan.startup.mode": "latest-offset",
    }


def test_a_table_from_the_form_goes_above_the_queries_and_its_password_is_not_shown(page: Page) -> None:
    new_notebook(page, "INSERT INTO copies VALUES ('a')")
    expect(page.locator(".underline")).to_have_text("copies")
    button(page, "New table").click()
    form = page.get_by_role("dialog")
    form.get_by_label("Connector", exact=True).select_option("jdbc")
    form.get_by_label("Used for").select_option("Writing")
    for label, value in [
        ("Name", "copies"),
        ("Column name", "text"),
        ("url required", "jdbc:postgresql://unused.invalid/db"),
        ("table-name required", "copies"),
        ("username", "ann"),
        ("password", "hunter2"),
    ]:
        form.get_by_label(label, exact=True).fill(value)
    expect(form.get_by_role("region", name="DDL")).to_contain_text("'password' = '******'")
    confirm(page, "Add to the notebook")
    expect(button(cell(page, 2), "Submit")).to_be_visible()
