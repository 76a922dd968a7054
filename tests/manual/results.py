"""Compares what a page shows with what was printed into a pipe."""

import re
from collections import Counter

Row = tuple[str, ...]


def folded(printed: str) -> Counter[Row]:
    """The rows that TSV changes leave, and their header. A continued job also retracts rows of its earlier run."""
    rows = Counter[Row]()
    for line in printed.splitlines():
        kind, *cells = line.split("\t")
        if kind in ("op", "+I", "+U"):
            rows[tuple(cells)] += 1
        elif kind in ("-U", "-D"):
            rows[tuple(cells)] -= 1
    return +rows


def has_table(shown: str, printed: str) -> bool:
    """Whether the changes fold to the table that is drawn, in any order. True if none is."""
    drawn = [line.split("│")[1:-1] for line in shown.splitlines() if line.startswith("│")]
    return not drawn or folded(printed) == Counter(tuple(cell.strip() for cell in row) for row in drawn)


def has_lines(shown: str, printed: str) -> bool:
    """Whether the other lines are printed in that order. Sizes and seconds may differ."""

    def lines(text: str) -> list[str]:
        return re.sub(r"[\d.]+ (B|KiB|MiB|s)\b", "SOME", text).splitlines()

    rest = iter(lines(printed))
    return all(line in rest for line in lines(shown) if not line.startswith(tuple("┌│╞└")))
