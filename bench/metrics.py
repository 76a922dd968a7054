#!/usr/bin/env python3
"""Measures what metrics cost, and how quickly a cluster of 100 jobs answers, and prints the figures as Markdown."""

import argparse
import functools
import re
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from cluster import start_many_jobs
from figures import Figure, report
from processes import DIRECT, Cluster, cluster

# Generated rows cost almost nothing to read, so measuring takes a greater share here than in a job that decodes.
QUERIES = [
    "SELECT k, v * 2 FROM events WHERE MOD(v, 3) = 0",
    "SELECT k, SUM(v) FROM events GROUP BY k",
    "SELECT k, COUNT(*) FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND)"
    " GROUP BY k, window_start, window_end",
]
# Every reading of a clock is charged to metrics, also those that pace batches and flushes.
MEASURING = re.compile(r"meter::|[mM]easure|freshet_metrics|::metrics::|prometheus|clock_gettime|Timespec|\[vdso\]")
JOB_ROUTES = ["", "/graph", "/series?minutes=720", "/findings", "/checkpoints", "/logs", "/versions"]
ROUTES = ["jobs", "rates", "findings", "workers", "alerts", *(f"jobs/job-0{route}" for route in JOB_ROUTES)]


def script(query: str, rows: int) -> str:
    return f"""
        CREATE TABLE events (id BIGINT, k INT, v BIGINT, ts AS TO_TIMESTAMP_LTZ(id / 100, 3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000', 'fields.k.min' = '1', 'fields.k.max' = '10000',
          'fields.v.min' = '1', 'fields.v.max' = '1000',
          'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '{rows}');
        CREATE TABLE results (k INT, n BIGINT) WITH ('connector' = 'blackhole');
        INSERT INTO results {query};"""


def fetch(nodes: Cluster, path: str) -> bytes:
    request = urllib.request.Request(f"{nodes.url}/{path}", headers={"Authorization": f"Bearer {nodes.token}"})
    with DIRECT.open(request) as answer:
        return bytes(answer.read())


@contextmanager
def scraping(nodes: Cluster) -> Iterator[None]:
    """Once a second, which is 15 times as often as is usual."""

    def scrape() -> None:
        while not done.wait(1):
            fetch(nodes, "metrics")

    fetch(nodes, "metrics")
    done, thread = threading.Event(), threading.Thread(target=scrape)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measuring_share(binary: Path, job: str) -> float:
    with cluster(binary) as nodes:
        nodes.add_workers(1, slots=2)
        ids = ",".join(str(node.process.pid) for node in nodes.workers + nodes.coordinators)
        samples = f"{nodes.scratch}/perf.data"
        record = ["perf", "record", "--event=cpu-clock", "--freq=4999", f"--pid={ids}", f"--output={samples}", "--"]
        submit = [nodes.binary, "submit", "-", "--name=job", "--parallelism=2", "--wait"]
        job = f"SET 'execution.checkpointing.interval' = '1s';{job}"
        with scraping(nodes):
            subprocess.run(
                [*record, *submit], input=job, env=nodes.environment, text=True, capture_output=True, check=True
            )
        show = ["perf", "script", f"--input={samples}", "--fields=ip,sym,dso"]
        lines = (
            subprocess.run(show, text=True, capture_output=True, check=True)
            .stdout.replace(nodes.binary, "")
            .splitlines()
        )
    if not any("freshet_worker" in line for line in lines):
        raise RuntimeError("perf found none of Freshet's symbols")
    return sum(bool(MEASURING.search(line)) for line in lines) / len(lines)


def profile(options: argparse.Namespace) -> Figure:
    shares = [measuring_share(options.binary, script(query, options.rows)) for query in QUERIES]
    measured = f"{max(shares):.2%} (worst of {len(shares)} jobs; best {min(shares):.2%})"
    return Figure("Processor samples in measuring, keeping and serving metrics", measured, "2%", max(shares) < 0.02)


def job_seconds(binary: Path, job: str, scraped: bool) -> float:
    with cluster(binary) as nodes:
        nodes.add_workers(1, slots=2)
        with scraping(nodes) if scraped else nullcontext():
            return seconds(lambda: nodes.submit("job", job, 2, "--wait"))


def throughput(options: argparse.Namespace) -> Figure:
    """The two take turns, so that a slow spell of the machine falls on both, and each counts with its best run."""
    ratios, spreads = [], []
    for job in (script(query, options.rows) for query in QUERIES):
        without, measuring = [], []
        for _ in range(options.runs):
            without.append(job_seconds(options.baseline or options.binary, job, scraped=False))
            measuring.append(job_seconds(options.binary, job, scraped=True))
        ratios.append(min(measuring) / min(without))
        spreads.append(max(without) / min(without) - 1)
    cost = statistics.geometric_mean(ratios) - 1
    measured = (
        f"{cost:+.1%} (from {min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%}; like runs differ by {max(spreads):.1%})"
    )
    against = "a build without metrics" if options.baseline else "one that is not scraped"
    return Figure(f"Time of a scraped job, over {against}", measured, "2%", cost < 0.02)


def answers(options: argparse.Namespace) -> Iterator[Figure]:
    with cluster(options.binary) as nodes:
        start_many_jobs(nodes)
        calls: dict[str, Callable[[], object]] = {"freshet jobs": lambda: nodes.run("jobs")}
        for path in ["metrics", *(f"api/v1/{route}" for route in ROUTES)]:
            calls[f"GET /{path}"] = functools.partial(fetch, nodes, path)
        for name, call in calls.items():
            millis = [1000 * seconds(call) for _ in range(10 * options.runs)]
            measured = f"{max(millis):.0f} ms (worst of {len(millis)}; median {statistics.median(millis):.0f} ms)"
            yield Figure(f"`{name}` with 100 running jobs", measured, "200 ms", max(millis) <= 200)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", type=Path, help="a build from before there were metrics, to compare with")
    parser.add_argument("--rows", type=int, default=200_000_000, help="of each timed job; default: %(default)s")


if __name__ == "__main__":
    sys.exit(report(__doc__, [profile, throughput, answers], add_options))
