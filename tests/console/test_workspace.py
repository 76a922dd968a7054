"""The editor, previews and saving."""

import re
from urllib.error import HTTPError

import pytest
from playwright.sync_api import Page, expect

from browser import sign_in
from cells import ORDERS, cell, editor, expect_preview, new_notebook, paste, wait_until_saved
from jobs import button, confirm, new_token, rows
from processes import Cluster, wait_until

MARKUP = "<img src=x onerror=alert(1)>"
WITH_PASSWORD = """CREATE TABLE t (n INT) WITH (
  'connector' = 'jdbc', 'url' = 'jdbc:postgresql://unused.invalid/db', 'table-name' = 't',
  'username' = :user, 'password' = {}
);"""


def test_completion_by_keyboard(page: Page, cluster: Cluster) -> None:
    shared = "CREATE TABLE shared (`order` INT) WITH ('connector' = 'datagen')"
    cluster.api("POST", "catalog/statements", {"script": {"sql": shared}})
    new_notebook(page, ORDERS, "SELECT 1 FROM orders")
    expect(button(cell(page, 1), "Apply to catalog")).to_be_visible()
    for before, typed, offered, after in [
        ("", "sel", "select", "select"),
        ("SELECT * FROM ", "or", "orders", "SELECT * FROM orders"),
        ("SELECT * FROM orders AS o WHERE o", ".a", "amount", "SELECT * FROM orders AS o WHERE o.amount"),
        ("SELECT * FROM shared WHERE ", "ord", "order", "SELECT * FROM shared WHERE `order`"),
        ("SELECT ", "TO_TIMESTAMP_", "TO_TIMESTAMP_LTZ", "SELECT TO_TIMESTAMP_LTZ"),
        ("WITH ('connector' = 'kafka', '", "topic-", "topic-pattern", "WITH ('connector' = 'kafka', 'topic-pattern"),
        ("WITH ('connector' = '", "up", "upsert-kafka", "WITH ('connector' = 'upsert-kafka"),
    ]:
        editor(page, 2).fill(before)
        page.keyboard.type(typed)
        expect(page.get_by_role("option", selected=True).locator("span").first).to_have_text(offered)
        page.keyboard.press("Tab")
        expect(editor(page, 2)).to_have_value(after)

    editor(page, 2).fill("  SELECT * FROM")
    page.keyboard.type(" o")
    expect(page.get_by_role("listbox")).to_be_visible()
    page.keyboard.press("Enter")
    expect(editor(page, 2)).to_have_value("  SELECT * FROM o\n  ")

    editor(page, 2).fill("SELECT * FROM ")
    page.keyboard.press("Control+Space")
    expect(page.get_by_role("listbox")).to_be_visible()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(editor(page, 2)).to_have_value("SELECT * FROM shared")
    page.keyboard.press("Control+z")
    expect(editor(page, 2)).not_to_have_value("SELECT * FROM shared")

    editor(page, 1).press("Tab")
    expect(button(cell(page, 1), "Preview")).to_be_focused()


def test_cells_follow_those_above_and_take_parameters(page: Page) -> None:
    new_notebook(page, "SELECT nonsense;\n" + ORDERS, "SELECT id FROM orders WHERE amount > :least")
    paste(page, 1, '{"id": 1, "amount": 3}\n{"id": 2, "amount": 8}', "JSON lines")
    expect(cell(page, 2).locator(".underline")).to_have_text(":least")
    page.get_by_label("Parameter least").fill("5")
    editor(page, 2).press("Control+Enter")
    expect_preview(page, ["2"])

    button(cell(page, 2), "Move up").click()
    expect(cell(page, 1).locator(".underline")).to_have_text("orders")
    expect(button(cell(page, 1), "Move up")).to_be_focused()
    button(cell(page, 1), "Delete the cell").click()
    confirm(page, "Delete")
    expect(editor(page, 1)).to_have_value(re.compile("^SELECT nonsense"))


def test_a_broken_definition_above_is_not_passed_over(page: Page) -> None:
    new_notebook(page, "SET 'table.exec.state.ttl' = 'soon'", "SELECT 1")
    editor(page, 2).press("Control+Enter")
    expect(cell(page, 2).get_by_role("alert")).to_contain_text("Cell 1 has a mistake")


def test_a_preview_ends_when_the_page_is_left(page: Page, cluster: Cluster) -> None:
    new_notebook(page, ORDERS)
    button(page, "Preview").click()
    expect(rows(page, "Preview").first).to_be_visible()
    assert [worker["jobs"] for worker in cluster.api("GET", "workers")] == [[]]
    page.get_by_role("link", name="Workers").click()
    wait_until(lambda: not list(cluster.storage.glob("jobs/*/*/*")))


def test_changes_fold_as_a_slow_model_does(page: Page) -> None:
    faults = page.evaluate("""async () => {
      const { Folded } = await import("/console/workspace/changes.js");
      const faults = [];
      for (let seed = 1; seed <= 200; seed++) {
        let state = seed;
        const below = (n) => (state = (state * 48271) % 2147483647) % n;
        const keyed = seed % 2 === 0;
        const [folded, model] = [new Folded(keyed ? [0] : []), []];
        const add = (kind) => {
          const row = [String(below(4)), below(3) ? String(below(2)) : null];
          const at = keyed ? model.findIndex(([key]) => key === row[0]) : -1;
          model.splice(at < 0 ? model.length : at, 1, row);
          folded.apply([kind, ...row]);
        };
        for (let step = 0; step < 40; step++) {
          const kind = model.length > 0 ? ["+I", "-U", "-D"][below(3)] : "+I";
          if (kind !== "+I") folded.apply([kind, ...model.splice(below(model.length), 1)[0]]);
          if (kind !== "-D") add(kind === "+I" ? "+I" : "+U");
          const text = (rows) => String([...rows].map((row) => JSON.stringify(row)).sort());
          const [got, wanted] = [text(folded.rows.values()), text(model)];
          if (got !== wanted) faults.push(`seed ${seed}, step ${step}: ${got}, not ${wanted}`);
        }
      }
      return faults.slice(0, 3);
    }""")
    assert faults == []


def test_markup_stays_text(page: Page) -> None:
    table = f"CREATE TABLE `{MARKUP}` (`{MARKUP}` STRING) WITH ('connector' = 'datagen');"
    new_notebook(page, table, f"SELECT `{MARKUP}x` FROM `{MARKUP}`")
    page.get_by_label("Title").fill(MARKUP)
    expect(cell(page, 2).locator(".notice")).to_contain_text(MARKUP)
    paste(page, 1, MARKUP + "!")
    expect_preview(page, [MARKUP + "!"])
    expect(page.get_by_role("columnheader")).to_contain_text(MARKUP)
    editor(page, 2).fill("SELECT ")
    page.keyboard.press("Control+Space")
    expect(page.get_by_role("option").first).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    wait_until_saved(page)
    page.goto("/#/workspace")
    expect(rows(page, "Notebooks").get_by_role("link")).to_have_text(MARKUP)


def test_two_editors_do_not_overwrite_each_other(page: Page, cluster: Cluster) -> None:
    new_notebook(page, "SELECT 1")
    wait_until_saved(page)
    route = f"notebooks/{page.url.rsplit('/', 1)[1]}"

    def edit_elsewhere(sql: str) -> None:
        cluster.api(
            "PUT", route, {"title": "Theirs", "cells": [sql], "revision": cluster.api("GET", route)["revision"]}
        )

    edit_elsewhere("SELECT 2")
    editor(page, 1).fill("SELECT 3")
    button(page, "Discard mine and load theirs").click()
    expect(editor(page, 1)).to_have_value("SELECT 2")

    edit_elsewhere("SELECT 4")
    editor(page, 1).fill("SELECT 5")
    button(page, "Save mine as a new notebook").click()
    wait_until_saved(page)
    page.reload()
    expect(editor(page, 1)).to_have_value("SELECT 5")
    assert cluster.api("GET", route)["cells"] == ["SELECT 4"]

    button(page, "Delete").click()
    confirm(page, "Delete")
    expect(rows(page, "Notebooks")).to_have_count(1)


def test_an_edit_is_saved_on_leaving_and_outlives_the_leader(page: Page, cluster: Cluster) -> None:
    new_notebook(page, "SELECT 'kept'")
    page.get_by_role("link", name="Workers").click()
    wait_until(lambda: bool(cluster.api("GET", "notebooks")))
    route = f"notebooks/{cluster.api('GET', 'notebooks')[0]['id']}"
    page.goto("about:blank")
    cluster.coordinators.pop().kill()
    cluster.add_coordinator()
    assert cluster.api("GET", route)["cells"] == ["SELECT 'kept'"]

    for edit, limit in [({"cells": [""] * 201}, "200"), ({"cells": ["x" * 300_000]}, "262144")]:
        with pytest.raises(HTTPError) as refusal:
            cluster.api("POST", "notebooks", {"title": "", **edit})
        assert f"the limit is {limit}" in refusal.value.read().decode()


def test_a_password_is_not_saved_and_stars_are_not_run(page: Page, cluster: Cluster) -> None:
    new_notebook(page, WITH_PASSWORD.format("'hunter2'"), WITH_PASSWORD.format(":word").replace("TABLE t", "TABLE u"))
    page.get_by_label("Parameter user").fill("ann")
    page.get_by_label("Parameter word").fill("hunter3")
    expect(page.get_by_text("Passwords are not saved, so cell 1 and parameter :word")).to_be_visible()
    expect(editor(page, 1)).to_have_value(re.compile("hunter2"))
    wait_until_saved(page)
    editor(page, 2).fill("SELECT :word")
    wait_until_saved(page)
    assert not [file for file in cluster.storage.glob("documents/*/*/*") if b"hunter" in file.read_bytes()]

    page.reload()
    expect(page.get_by_label("Parameter user")).to_have_value("ann")
    for table in "tu":
        editor(page, 2).fill(WITH_PASSWORD.format(":word").replace("TABLE t", "TABLE u") + f"SELECT * FROM {table}")
        expect(page.get_by_text('The option "password" has stars in place of its secret')).to_be_visible()
    starred = {"sql": editor(page, 1).input_value() + "INSERT INTO t VALUES (1)", "parameters": {"user": "ann"}}
    with pytest.raises(HTTPError) as refusal:
        cluster.api("POST", "jobs", {"name": "job", "script": starred})
    assert "has stars" in refusal.value.read().decode()


def test_a_jobs_sql_is_opened_with_all_that_it_was_submitted_with(page: Page, cluster: Cluster) -> None:
    sql = "CREATE TABLE ids WITH ('connector' = 'blackhole') AS SELECT id FROM orders WHERE amount > :least"
    script = {"sql": sql, "context": [ORDERS], "settings": {"pipeline.name": "it's"}, "parameters": {"least": "5"}}
    cluster.api("POST", "jobs", {"name": "job", "script": script})
    page.goto("/#/workspace?job=job")
    expect(editor(page, 1)).to_have_value(f"SET 'pipeline.name' = 'it''s';\n{ORDERS}\n{sql}")
    expect(page.get_by_label("Parameter least")).to_have_value("5")
    expect(button(page, "Upgrade")).to_be_visible()


def test_a_viewer_only_reads(visitor: Page, cluster: Cluster) -> None:
    saved = cluster.api("POST", "notebooks", {"title": "Shared", "cells": ["SELECT nonsense"]})
    sign_in(visitor, cluster.url, new_token(cluster, "vera", "viewer"))
    visitor.goto(f"/#/workspace/{saved['id']}")
    expect(visitor.locator(".sql-keyword")).to_have_text("SELECT")
    expect(editor(visitor, 1)).not_to_be_editable()
    expect(button(visitor, "Preview")).to_have_count(0)
