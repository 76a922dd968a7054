"""Figures that each have a target, and the command line that prints them."""

import argparse
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from cache import BENCH, machine


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    target: str
    met: bool


def at_most(name: str, samples: list[float], limit: float) -> Figure:
    """The worst sample must meet the target."""
    measured = f"{max(samples):.2f} s (worst of {len(samples)}; median {statistics.median(samples):.2f} s)"
    return Figure(name, measured, f"{limit} s", max(samples) <= limit)


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """With --binary and --runs besides the parser's own."""
    parser.add_argument("--binary", type=Path, default=BENCH.parent / "target/release/freshet")
    parser.add_argument("--runs", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"{options.binary} is missing; run scripts/setup, then cargo build --release")
    return options


def report(
    description: str,
    measurements: list[Callable[[argparse.Namespace], Figure | Iterable[Figure]]],
    add_options: Callable[[argparse.ArgumentParser], None] = lambda _: None,
) -> int:
    """Takes those of the measurements that the command line names, and returns the exit status."""
    by_name = {each.__name__: each for each in measurements}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(by_name)}; default: all")
    add_options(parser)
    options = parse_options(parser)
    if unknown := set(options.names) - set(by_name):
        parser.error(f"there is no measurement named {unknown.pop()}")
    taken = (by_name[name](options) for name in options.names or by_name)
    return show(figure for each in taken for figure in ([each] if isinstance(each, Figure) else each))


def show(figures: Iterable[Figure]) -> int:
    """Prints each as it is measured, and returns the exit status."""
    print(f"On {machine()}:\n\n| | Measured | Target |\n| --- | --- | --- |")
    met = True
    for figure in figures:
        print(f"| {figure.name} | {figure.measured} | {figure.target}{'' if figure.met else ': missed'} |", flush=True)
        met &= figure.met
    return int(not met)
