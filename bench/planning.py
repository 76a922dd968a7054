#!/usr/bin/env python3
"""Measures how the time to plan grows with the size of a script, in `check`, `explain` and `run`, and to fit an edit.

Each shape is tried at a size and at a quarter of it. Growth is the power of the size that fits the two CPU times, less
that of an empty job: 1 is linear and 2 quadratic. Tables have ten rows, so `run` is nearly all planning and set-up.
`upgrade` is a run that fits the script to the checkpoint of one whose tables had another last column.
"""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable

COMMANDS = ("check", "explain", "run", "upgrade")
CPU_SECONDS = 60
# Below this, a time says little about growth.
LEAST_SECONDS = 0.05


def each(count: int, template: str, between: str = ", ") -> str:
    """The template for each `#` from 1 to `count`, with `@` for the number before."""
    return between.join(template.replace("#", str(n)).replace("@", str(n - 1)) for n in range(1, count + 1))


def source(name: str, columns: str = "x BIGINT, y BIGINT, s STRING") -> str:
    return f"CREATE TABLE {name} ({columns}) WITH ('connector' = 'datagen', 'number-of-rows' = '10');"


def sink(columns: str = "x BIGINT, y BIGINT") -> str:
    return f"CREATE TABLE o ({columns}) WITH ('connector' = 'blackhole');"


def wide(count: int) -> str:
    return source("w", each(count, "c# INT"))


def inserts(count: int, query: str) -> str:
    return f"{sink()} EXECUTE STATEMENT SET BEGIN {each(count, f'INSERT INTO o {query};', ' ')} END"


def views(count: int, body: str) -> str:
    return f"CREATE VIEW v0 AS SELECT x FROM t; {each(count, f'CREATE VIEW v# AS {body};', ' ')} SELECT x FROM v{count}"


SHAPES: dict[str, tuple[int, Callable[[int], str]]] = {
    "in-list": (50_000, lambda n: f"SELECT x FROM t WHERE x IN ({each(n, '#')})"),
    "in-texts": (50_000, lambda n: "SELECT s NOT IN (" + each(n, "'k#'") + "), COUNT(*) FROM t GROUP BY s"),
    "in-pairs": (4_000, lambda n: f"SELECT x FROM t WHERE (x, y) IN ({each(n, '(#, @)')})"),
    "or-chain": (8_000, lambda n: f"SELECT x FROM t WHERE {each(n, '(x = # AND y > #)', ' OR ')}"),
    "and-chain": (8_000, lambda n: f"SELECT x FROM t WHERE {each(n, 'x <> #', ' AND ')}"),
    "case": (8_000, lambda n: f"SELECT CASE {each(n, 'WHEN x = # THEN y + #', ' ')} END FROM t"),
    "values": (20_000, lambda n: "SELECT COUNT(s) FROM (VALUES " + each(n, "(#, 'k#')") + ") AS v (x, s)"),
    "union-all": (1_000, lambda n: each(n, "SELECT x + # FROM t WHERE y > #", " UNION ALL ")),
    "columns": (4_000, lambda n: f"{wide(n)} SELECT {each(n, 'c# / 2 AS d#')} FROM w"),
    "columns-joined": (4_000, lambda n: f"{wide(n)} SELECT * FROM w a JOIN w b ON a.c1 = b.c2"),
    "columns-summed": (4_000, lambda n: f"{wide(n)} SELECT {each(n, 'MAX(c#)')} FROM w GROUP BY c1"),
    "columns-grouped": (4_000, lambda n: f"{wide(n)} SELECT {each(n, 'c#')}, COUNT(*) FROM w GROUP BY {each(n, 'c#')}"),
    "columns-inserted": (
        4_000,
        lambda n: f"{wide(n)} {sink(each(n, 'c# INT'))} INSERT INTO o SELECT {each(n, 'c#')} FROM w",
    ),
    "inserts": (800, lambda n: inserts(n, "SELECT x, y FROM t WHERE x > #")),
    "inserts-grouped": (200, lambda n: inserts(n, "SELECT x, COUNT(*) FROM t WHERE y > # GROUP BY x")),
    "views": (240, lambda n: views(n, "SELECT x / 4 + x / 4 - x / 4 AS x FROM v@")),
    "views-filtered": (240, lambda n: views(n, "SELECT x / 4 + x / 4 - x / 4 AS x FROM v@ WHERE x <> #")),
    "ctes": (400, lambda n: f"WITH c0 AS (TABLE t), {each(n, 'c# AS (SELECT x / 2 AS x FROM c@)')} TABLE c{n}"),
    "joins": (120, lambda n: f"SELECT t0.y FROM t t0 {each(n, 'JOIN t t# ON t#.x = t@.y', ' ')}"),
    "subqueries": (80, lambda n: f"SELECT {each(n, '(SELECT MAX(y) FROM t u WHERE u.x = t.x + #)')} FROM t"),
    "over-calls": (1_000, lambda n: f"SELECT {each(n, 'MAX(x / #) OVER (PARTITION BY y ORDER BY x)')} FROM t"),
    "sort-keys": (2_000, lambda n: f"{wide(n)} SELECT * FROM w ORDER BY {each(n, 'c#')} LIMIT 5"),
    "join-keys": (2_000, lambda n: f"{wide(n)} SELECT a.c1 FROM w a NATURAL JOIN w b"),
    "tables": (2_000, lambda n: f"{each(n, source('t#'), ' ')} SELECT x FROM t1"),
}


def cpu_seconds(binary: str, command: str, script: str) -> float:
    script = source("t") + script
    if command != "upgrade":
        return timed([binary, command], script)
    with tempfile.TemporaryDirectory() as storage:
        run = [binary, "run", "--storage", storage]
        timed(
            [*run, "--stop-after-rows", "1"],
            script.replace(") WITH ('connector' = 'datagen'", ", z INT) WITH ('connector' = 'datagen'"),
        )
        return timed([*run, "--dry-run", "--allow-state-loss"], script)


def timed(command: list[str], script: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [*command, "-", "--set", "parallelism.default=1"],
        input=script,
        text=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS)),
    )
    if done.returncode > 0:
        sys.exit(done.stderr[:500])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return math.inf if done.returncode else after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/freshet")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--command", choices=COMMANDS, action="append", help="only this one; may be repeated")
    parser.add_argument("shapes", nargs="*", help=f"by default all: {', '.join(SHAPES)}")
    arguments = parser.parse_args()
    commands = arguments.command or COMMANDS
    empty = {command: cpu_seconds(arguments.binary, command, "SELECT x FROM t") for command in commands}
    print("| Shape | Size | " + " | ".join(f"`{command}`, s | Growth" for command in commands) + " |")
    print("| --- | ---: |" + " ---: | ---: |" * len(commands))
    for name in arguments.shapes or SHAPES:
        size, script = int(SHAPES[name][0] * arguments.scale), SHAPES[name][1]
        cells = []
        for command in commands:
            small, large = (cpu_seconds(arguments.binary, command, script(n)) for n in (size // 4, size))
            more = [max(time - empty[command], 1e-3) for time in (small, large)]
            cells += [f"{large:.2f}", f"{math.log(more[1] / more[0], 4):.1f}" if more[1] > LEAST_SECONDS else ""]
        print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
