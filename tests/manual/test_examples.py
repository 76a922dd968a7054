"""Runs every fenced block of the manual, but those in unrun.py. What a page takes for granted is in setups.toml."""

import shutil
import threading
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import pytest

import processes
from pages import BINARY, PAGES, ROOT, Block, Page
from reader import Reader
from results import folded, has_lines, has_table
from unrun import UNRUN

HERE = Path(__file__).parent
SETUPS: dict[str, Any] = tomllib.loads((HERE / "setups.toml").read_text())


def examples(page: Page) -> list[Block]:
    return [block for block in page.blocks if not any(fnmatchcase(str(block), name) for name in UNRUN)]


class Accepting(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()


@pytest.fixture(scope="module")
def web_server() -> Iterator[str]:
    """The URL of a server that accepts every post."""
    with HTTPServer(("127.0.0.1", 0), Accepting) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def follow(reader: Reader, block: Block, setup: dict[str, Any]) -> None:
    around = setup.get(block.name, {})
    text = "\n".join([around.get("before", ""), block.text, around.get("after", "")])
    for placeholder, value in setup.get("replace", {}).items():
        text = text.replace(placeholder, value)
    if block.file:
        (reader.folder / block.file).write_text(block.text)
        return
    if block.language == "sql":
        printed = reader.sql(setup.get("sql", "") + text)
        assert "op\t" not in printed or len(folded(printed)) > 1, f"{block} gives no rows"
    else:
        assert block.language == "sh", f"{block} cannot be run, and is not listed in unrun.py"
        printed = reader.shell(text, block.result)
    shown = block.result or around.get("prints", "")
    assert has_table(shown, printed) and has_lines(shown, printed), f"{block} printed:\n{printed}\nnot:\n{shown}"


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=str)
def test_the_examples_work(page: Page, tmp_path: Path, web_server: str) -> None:
    setup = SETUPS.get(page.name, {})
    folder = shutil.copytree(HERE / "files", tmp_path / "folder")
    shutil.copytree(ROOT / "examples", folder / "examples")
    with ExitStack() as stack:
        reader = Reader(folder, tmp_path, stack)
        reader.environment["WEB_SERVER"] = web_server
        if setup.get("cluster"):
            cluster = stack.enter_context(processes.cluster(BINARY, folder=folder))
            cluster.add_workers(1, slots=2)
            reader.environment |= cluster.environment
        reader.shell(setup.get("sh", ""))
        for block in examples(page):
            follow(reader, block, setup)


def test_a_saved_block_is_used_by_a_later_one() -> None:
    for page in PAGES:
        blocks = examples(page)
        for at, block in enumerate(blocks):
            assert not block.file or any(block.file in later.text for later in blocks[at + 1 :]), block


def test_nothing_is_listed_or_set_up_in_vain() -> None:
    blocks = [str(block) for page in PAGES for block in page.blocks]
    set_up = [f"{page}#{key}" for page, setup in SETUPS.items() for key in setup if " " in key]
    assert [name for name in [*UNRUN, *set_up] if not any(fnmatchcase(block, name) for block in blocks)] == []
