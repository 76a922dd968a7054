"""Signing in, the theme, what is served, and a coordinator that cannot answer."""

import signal

from playwright.sync_api import Page, expect

from browser import sign_in
from jobs import button, new_token, rows
from processes import Cluster, wait_until


def test_only_a_valid_token_signs_in_and_the_address_is_kept(visitor: Page, cluster: Cluster) -> None:
    visitor.goto("/#/workers")
    for wrong in ["wrong", "ünï☃"]:
        visitor.get_by_label("Token").fill(wrong)
        button(visitor, "Sign in").click()
        expect(visitor.get_by_role("alert")).to_contain_text("That token is not valid")
    visitor.get_by_label("Token").fill(f" {cluster.token} ")
    visitor.keyboard.press("Enter")
    expect(rows(visitor, "Workers")).to_contain_text([cluster.workers[0].address])

    visitor.reload()
    expect(rows(visitor, "Workers")).to_contain_text(["0 of 8"])
    assert visitor.context.cookies() == []
    assert cluster.token not in visitor.url + visitor.evaluate("JSON.stringify(localStorage)")

    button(visitor, "Sign out").click()
    expect(visitor.get_by_label("Token")).to_be_empty()
    assert visitor.evaluate("sessionStorage.length") == 0


def test_a_revoked_token_is_signed_out(visitor: Page, cluster: Cluster) -> None:
    sign_in(visitor, cluster.url, new_token(cluster, "ada", "viewer"))
    cluster.api("DELETE", "tokens/ada")
    expect(visitor.get_by_role("alert")).to_contain_text("That token is not valid")
    expect(visitor.get_by_role("navigation")).to_have_count(0)


def test_the_theme_follows_the_system_until_one_is_chosen(page: Page) -> None:
    light, dark = "rgb(247, 248, 250)", "rgb(14, 18, 23)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("radio", name="Light theme").check()
    page.reload()
    expect(page.get_by_role("radio", name="Light theme")).to_be_checked()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_files_are_served_with_a_strict_policy_and_are_not_sent_twice(visitor: Page) -> None:
    for path, kind in [("/", "text/html"), ("/console/main.js", "text/javascript")]:
        answer = visitor.request.get(path)
        assert answer.headers["content-type"] == f"{kind}; charset=utf-8"
        assert answer.headers["x-content-type-options"] == "nosniff"
        for rule in ["default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"]:
            assert rule in answer.headers["content-security-policy"]
        assert visitor.request.get(path, headers={"If-None-Match": answer.headers["etag"]}).status == 304
        assert visitor.request.get(path, headers={"If-None-Match": '"older"'}).status == 200
    for path in ["/console/missing.js", "/console/lib", "/console/..%2FCargo.toml"]:
        assert visitor.request.get(path).status == 404


def test_wrong_addresses_say_so(page: Page) -> None:
    for address, text in [("nowhere", "No such page"), ("jobs/a%2F..%3Fb", "no job named a/..?b"), ("%", "No such")]:
        page.goto(f"/#/{address}")
        expect(page.get_by_role("main")).to_contain_text(text)


def test_a_lost_coordinator_is_announced_and_the_data_stays(page: Page) -> None:
    page.goto("/#/workers")
    expect(rows(page, "Workers")).to_have_count(1)
    page.route("**/api/v1/**", lambda route: route.abort())
    expect(page.locator(".banner")).to_contain_text("The coordinator does not answer")
    expect(rows(page, "Workers")).to_have_count(1)
    page.unroute_all()
    expect(page.locator(".banner")).to_be_empty()


def test_a_standby_says_so_and_serves_once_it_leads(visitor: Page, cluster: Cluster) -> None:
    cluster.add_coordinator()
    leader, standby = cluster.coordinators
    wait_until(standby.listens)
    visitor.goto(f"http://{standby.address}/")
    visitor.get_by_label("Token").fill(cluster.token)
    visitor.keyboard.press("Enter")
    expect(visitor.get_by_role("alert")).to_contain_text("not the leader")
    leader.process.send_signal(signal.SIGTERM)
    expect(visitor.get_by_text("No jobs yet")).to_be_visible()


def test_a_hidden_tab_asks_for_nothing(page: Page) -> None:
    page.clock.install()
    page.goto("/#/workers")
    expect(rows(page, "Workers")).to_have_count(1)
    page.evaluate("""() => {
      window.calls = 0;
      const send = window.fetch;
      window.fetch = (url, options) => ((window.calls += url.endsWith("workers")), send(url, options));
      Object.defineProperty(document, "hidden", { value: true, configurable: true });
    }""")
    page.clock.run_for(60_000)
    assert page.evaluate("calls") == 0
    with page.expect_request("**/api/v1/workers"):
        page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
