"""What the manual names exists, and what exists is in the manual: pages, anchors, commands and flags."""

import re
import subprocess
from collections.abc import Iterator

import pytest

from pages import BINARY, PAGES, ROOT, Page

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
Command = tuple[str, ...]


def described(command: Command) -> Iterator[tuple[Command, set[str]]]:
    """The command and those under it, each with its flags."""
    text = subprocess.run([BINARY, *command, "--help"], capture_output=True, text=True, check=True).stdout
    yield command, set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE))
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listed, re.MULTILINE):
        if name != "help":
            yield from described((*command, name))


@pytest.fixture(scope="module")
def commands() -> dict[Command, set[str]]:
    return dict(described(()))


def calls(page: Page, commands: dict[Command, set[str]]) -> Iterator[tuple[Command, set[str]]]:
    """Each command that a page names, with its flags. Code in a sentence or a table may leave `freshet` out."""
    unquoted = re.sub(r"'[^'\n]*'", "", "".join(block.text for block in page.blocks if block.language == "sh"))
    found = re.findall(r"(?:^|\s|\()freshet ([a-z][^|&;#)\n]*)", unquoted)
    for code in re.findall(r"`([^`\n]+)`", page.prose):
        if code.startswith(("freshet ", "--")) or (code.split(" ")[0],) in commands:
            found.append(code.removeprefix("freshet "))
    for call in found:
        words = tuple(re.findall(r"\S+", re.split(r"[^a-z -]|(?:^| )-", call)[0]))
        has_commands = any(len(command) == 2 and command[:1] == words[:1] for command in commands)
        if words[:1] != ("help",):
            yield words[: 2 if has_commands else 1], set(FLAG.findall(call))


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_its_commands_and_flags_exist(page: Page, commands: dict[Command, set[str]]) -> None:
    for command, flags in calls(page, commands):
        assert command in commands
        known = set().union(*(flags for other, flags in commands.items() if other[: len(command)] == command))
        # The flags of a benchmark stand alone there.
        if command or page.name != "performance.md":
            assert flags <= known, command


def test_every_command_and_flag_is_in_the_manual(commands: dict[Command, set[str]]) -> None:
    named = [call for page in PAGES for call in calls(page, commands)]
    assert set(commands) - {command[:length] for command, _ in named for length in range(3)} == set()
    assert set().union(*commands.values()) - set().union(*(flags for _, flags in named)) == set()


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_its_links_resolve(page: Page) -> None:
    anchors = {other.path: other.anchors for other in PAGES}
    broken = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", re.sub(r"`[^`\n]+`", "", page.prose)):
        path, _, anchor = link.partition("#")
        target = (page.path.parent / path).resolve() if path else page.path
        if not target.exists() or (anchor and anchor not in anchors.get(target, ())):
            broken.append(link)
    assert broken == []


def test_every_page_is_in_the_readmes_table() -> None:
    table = "\n".join(line for line in (ROOT / "README.md").read_text().splitlines() if line.startswith("|"))
    assert [page.name for page in PAGES if page.path.parent.name == "docs" and f"(docs/{page})" not in table] == []
