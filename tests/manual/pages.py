"""The manual's pages, as far as the tests read them: fenced blocks, headings, and the text between."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("FRESHET_BINARY", ROOT / "target/debug/freshet")).resolve()
FENCE = re.compile(r"^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```$", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (?P<title>[^\n]+)$", re.MULTILINE)


@dataclass
class Block:
    page: str
    # The anchor of its section and its language, such as `rules sh`. The section's second such block is `rules sh 2`.
    name: str
    language: str
    text: str
    # A `text` block that follows with nothing between: what this one prints.
    result: str | None = None

    def __str__(self) -> str:
        return f"{self.page}#{self.name}"

    @property
    def file(self) -> str | None:
        """Where the reader is to save it, if its first line is a comment with a file's name."""
        named = re.match(r"(?:--|//) (\w+\.\w+)\n", self.text)
        return named[1] if named else None


def anchor(title: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


class Page:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.text = path, path.name, path.read_text()
        self.prose = FENCE.sub("", self.text)
        self.anchors = {anchor(title) for title in HEADING.findall(self.prose)}
        self.blocks: list[Block] = []
        section, seen, end = "", Counter[str](), 0
        for fence in FENCE.finditer(self.text):
            between, end = self.text[end : fence.start()], fence.end()
            if self.blocks and fence["language"] == "text" and not between.strip():
                self.blocks[-1].result = fence["text"]
                continue
            if titles := HEADING.findall(between):
                section = anchor(titles[-1])
            name = f"{section} {fence['language']}"
            seen[name] += 1
            name += f" {seen[name]}" if seen[name] > 1 else ""
            self.blocks.append(Block(self.name, name, fence["language"], fence["text"]))

    def __str__(self) -> str:
        return self.name


PAGES = [Page(path) for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]]
