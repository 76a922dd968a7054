"""Ways to work in a notebook."""

from playwright.sync_api import Locator, Page, expect

from jobs import button

ORDERS = """CREATE TABLE orders (
  id INT,
  amount INT,
  region AS IF(id % 2 = 0, 'east', 'west')
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '50',
  'fields.id.min' = '1', 'fields.id.max' = '1000', 'fields.amount.min' = '1', 'fields.amount.max' = '9'
);"""


def cell(page: Page, number: int) -> Locator:
    return page.get_by_role("region", name=f"Cell {number}", exact=True)


def editor(page: Page, number: int) -> Locator:
    return page.get_by_label(f"SQL of cell {number}", exact=True)


def new_notebook(page: Page, *cells: str) -> None:
    page.goto("/#/workspace/new")
    for number, sql in enumerate(cells, 1):
        if number > 1:
            button(page, "Add a cell").click()
        editor(page, number).fill(sql)


def wait_until_saved(page: Page) -> None:
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()


def expect_preview(page: Page, *lines: list[str]) -> None:
    values = page.get_by_role("table", name="Preview").locator("td")
    expect(values).to_have_text([value for line in lines for value in line])


def paste(page: Page, number: int, text: str, kind: str = "CSV") -> None:
    button(cell(page, number), "Paste rows").click()
    page.get_by_label("Format").select_option(label=kind)
    page.get_by_label("Rows", exact=True).fill(text)
    button(page.get_by_role("dialog"), "Preview").click()
