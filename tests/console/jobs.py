"""Jobs for the tests to look at, and ways to wait for them."""

from playwright.sync_api import Locator, Page

from processes import Cluster, wait_until

EVENTS = """CREATE TABLE events (k INT, v INT) WITH ('connector' = 'datagen',
  'rows-per-second' = '200', 'fields.k.min' = '1', 'fields.k.max' = '50', 'fields.v.min' = '1', 'fields.v.max' = '9');
"""


def totals(calls: str = "COUNT(*) AS n", key: str = "k") -> str:
    return f"""{EVENTS}CREATE TABLE totals WITH ('connector' = 'blackhole') AS
SELECT {key} AS k, {calls}
FROM events GROUP BY {key};
"""


# Its source keeps a thread busy.
HASHING = """CREATE TABLE texts (text STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000');
CREATE TABLE hashes WITH ('connector' = 'blackhole') AS SELECT MD5(REPEAT(text, 100)) AS hash FROM texts;"""


def failing(text: str = "twelve") -> str:
    """Fails on its first row, with the text in its error."""
    return f"""{EVENTS}CREATE TABLE numbers WITH ('connector' = 'blackhole') AS
        SELECT CAST(CONCAT('{text}', CAST(k AS STRING)) AS INT) AS number FROM events;"""


def run(cluster: Cluster, name: str = "orders", script: str | None = None, parallelism: int = 1) -> None:
    """Returns once the job has a checkpoint."""
    cluster.submit(name, script or totals(), parallelism)
    cluster.wait_for_checkpoint(name)


def fail(cluster: Cluster, name: str, text: str = "twelve") -> None:
    cluster.submit(name, failing(text))
    wait_until(lambda: cluster.api("GET", f"jobs/{name}")["state"] == "failed")


def new_token(cluster: Cluster, name: str, role: str, team: str | None = None) -> str:
    return str(cluster.api("POST", "tokens", {"name": name, "role": role, "team": team})["secret"])


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def confirm(page: Page, name: str) -> None:
    """Confirms the open dialog, and waits until it has done its work."""
    pressed = button(page.get_by_role("dialog"), name)
    pressed.click()
    pressed.wait_for(state="detached")


def rows(page: Page, table: str) -> Locator:
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")
