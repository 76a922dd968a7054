"""Tokens, teams and the audit log, and what each role is offered."""

import re

from playwright.sync_api import Page, expect

import jobs
from browser import sign_in
from jobs import button, confirm, new_token, rows
from processes import Cluster


def test_a_team_and_a_token_are_made_and_removed_and_that_is_audited(page: Page, cluster: Cluster) -> None:
    page.goto("/#/access/teams")
    button(page, "New team").click()
    page.get_by_label("Name").fill("growth")
    confirm(page, "Save team")
    button(page, "Edit growth").click()
    page.get_by_label("Quota").fill("4")
    confirm(page, "Save team")
    expect(rows(page, "teams")).to_contain_text(["0 of 4"])

    button(page, "New team").click()
    page.get_by_label("Name").fill("growth")
    assert page.get_by_label("Name").evaluate("(input) => input.validationMessage") == "This name is taken."
    confirm(page, "Cancel")

    page.get_by_role("tab", name="Tokens").click()
    button(page, "New token").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill("not a name")
    dialog.get_by_label("Role").select_option("developer")
    dialog.get_by_label("Team").select_option("growth")
    button(dialog, "Create token").click()
    expect(dialog.get_by_role("alert")).to_contain_text("letters")
    dialog.get_by_label("Name").fill("ada")
    confirm(page, "Create token")
    secret = page.get_by_label("Secret", exact=True).input_value()
    assert cluster.api("GET", "whoami", token=secret) == {"name": "ada", "role": "developer", "team": "growth"}
    confirm(page, "Done")
    expect(page.locator("dialog")).to_have_count(0)
    assert secret not in page.content()

    button(page, "Revoke ada").click()
    confirm(page, "Revoke token")
    expect(page.get_by_text("No tokens yet")).to_be_visible()
    page.get_by_role("tab", name="Teams").click()
    button(page, "Delete growth").click()
    confirm(page, "Delete team")
    assert cluster.api("GET", "teams") == []

    page.get_by_role("tab", name="Audit log").click()
    page.get_by_label("Target").fill("ada")
    page.keyboard.press("Enter")
    expect(rows(page, "Audit log")).to_have_text([re.compile("DELETE tokens.*Done"), re.compile("POST tokens.*Done")])


def test_the_audit_log_turns_its_pages(page: Page, cluster: Cluster) -> None:
    for number in range(52):
        cluster.api("PUT", f"teams/team-{number}", {})
    page.goto("/#/access/audit")
    expect(rows(page, "Audit log").first).to_contain_text("team-51")
    button(page, "Older").click()
    expect(rows(page, "Audit log")).to_contain_text(["team-1", "team-0"])
    button(page, "Newer").click()
    expect(rows(page, "Audit log")).to_have_count(50)


def test_each_role_is_offered_only_what_it_may_do(visitor: Page, cluster: Cluster) -> None:
    for team in ["growth", "risk"]:
        cluster.api("PUT", f"teams/{team}", {})
    owner = new_token(cluster, "owner", "developer", "growth")
    script = {"sql": jobs.totals(), "settings": {"execution.checkpointing.interval": "1s"}}
    cluster.api("POST", "jobs", {"name": "orders", "script": script, "parallelism": 1}, token=owner)
    cluster.wait_for_checkpoint("orders")
    cluster.api("POST", "jobs/orders/savepoint")

    # Each page, what shows that it has loaded, and what it may offer.
    offers = [
        ("jobs", "orders", ["New job"]),
        ("jobs/orders/checkpoints", "Savepoints", ["Stop", "Restore", "CPU profile"]),
        ("alerts/rules", "No rules yet", ["New rule"]),
        ("alerts/webhooks", "No webhooks yet", ["New webhook"]),
        ("access/teams", "risk", ["New team", "Tokens", "Audit log"]),
    ]
    for token, allowed in [
        (new_token(cluster, "viewer", "viewer", "growth"), set()),
        (new_token(cluster, "stranger", "developer", "risk"), {"New job", "New rule"}),
        (owner, {"New job", "New rule", "Stop", "Restore", "CPU profile"}),
        (cluster.token, {name for _, _, names in offers for name in names}),
    ]:
        sign_in(visitor, cluster.url, token)
        offered = set()
        for address, loaded, names in offers:
            visitor.goto(f"/#/{address}")
            expect(visitor.get_by_text(loaded, exact=True)).to_be_visible()
            offered |= {name for name in names if visitor.get_by_text(name, exact=True).count()}
        assert offered == allowed
        button(visitor, "Sign out").click()
        expect(visitor.get_by_label("Token", exact=True)).to_be_visible()


def test_the_api_page_lists_every_route_with_its_role(page: Page, cluster: Cluster) -> None:
    page.goto("/#/api")
    paths = cluster.api("GET", "openapi.json")["paths"]
    expect(page.locator(".operation")).to_have_count(sum(map(len, paths.values())))
    # Any schema that cannot be shown throws, which fails the test.
    for _ in range(3):
        page.locator("details").evaluate_all("(all) => all.forEach((each) => (each.open = true))")
    page.get_by_label("Find a route").fill("/rescale")
    page.locator(".operation > summary").click()
    expect(page.locator(".operation")).to_contain_text(re.compile("Developer.*parallelism integer"))
