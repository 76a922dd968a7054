#!/usr/bin/env python3
"""Measures a cluster's failover, rescaling, restoring and throughput, and prints the figures as Markdown."""

import argparse
import itertools
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from cache import warm
from engines import STREAMING, Freshet, median
from figures import Figure, at_most, report
from processes import Cluster, cluster, wait_until
from suites import SUITES


def counting(rate: int, sink: str) -> str:
    return f"""
        CREATE TABLE events (k INT) WITH (
          'connector' = 'datagen', 'rows-per-second' = '{rate}', 'fields.k.min' = '1', 'fields.k.max' = '1000');
        CREATE TABLE counts (k INT, n BIGINT) WITH ('connector' = '{sink}');
        INSERT INTO counts SELECT k, COUNT(*) FROM events GROUP BY k;"""


def start_printing(nodes: Cluster) -> None:
    """A keyed job with small state on two workers, and a third that is spare."""
    nodes.add_workers(2, slots=1)
    nodes.submit("job", counting(1000, "print"), 2)
    nodes.add_workers(1, slots=1)
    nodes.wait_for_checkpoint("job")


def replace_worker(binary: Path, fault: signal.Signals) -> float:
    with cluster(binary) as nodes:
        start_printing(nodes)
        victim, _, spare = nodes.workers
        start = time.monotonic()
        victim.process.send_signal(fault)
        wait_until(lambda: spare.printed)
        return spare.printed[0] - start


def worker_death(options: argparse.Namespace) -> Figure:
    samples = [replace_worker(options.binary, signal.SIGKILL) for _ in range(options.runs)]
    return at_most("From a worker's death to rows on its replacement", samples, 2)


def silent_worker(options: argparse.Namespace) -> Figure:
    samples = [replace_worker(options.binary, signal.SIGSTOP) for _ in range(options.runs)]
    return at_most("From a worker's silence to rows on its replacement", samples, 10)


def replace_leader(binary: Path) -> float:
    with cluster(binary, coordinators=2) as nodes:
        start_printing(nodes)
        leader, standby = nodes.coordinators
        start = time.monotonic()
        leader.process.send_signal(signal.SIGSTOP)
        nodes.environment["FRESHET_COORDINATOR"] = standby.address
        wait_until(lambda: nodes.status("job").get("state") == "running")
        running = time.monotonic()
        wait_until(lambda: any(worker.printed and worker.printed[-1] > running for worker in nodes.workers))
        return time.monotonic() - start


def silent_leader(options: argparse.Namespace) -> Figure:
    samples = [replace_leader(options.binary) for _ in range(options.runs)]
    return at_most("From the leader's silence to rows under the standby", samples, 10)


def rescale(options: argparse.Namespace) -> Figure:
    samples = []
    with cluster(options.binary) as nodes:
        start_printing(nodes)
        for parallelism in [3, 2] * options.runs:
            start = time.monotonic()
            nodes.run("rescale", "job", f"--parallelism={parallelism}")
            while nodes.status("job")["parallelism"] != parallelism:
                time.sleep(0.05)
            nodes.wait_for_checkpoint("job")
            samples.append(longest_pause(nodes, start))
    return at_most("Longest pause in output during a rescale", samples, 2)


KEPT_ROWS = 2_100_000


def keeping(result: str = "text", rows: int = KEPT_ROWS) -> str:
    """The join keeps every row of random text, and prints one for each probe that finds its row in state."""
    return f"""
        CREATE TABLE kept (id BIGINT, text BYTES, extra INT) WITH ('connector' = 'datagen',
          'fields.text.length' = '1000', 'rows-per-second' = '200000',
          'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '{rows}');
        CREATE TABLE probes (id BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '100',
          'fields.id.min' = '1', 'fields.id.max' = '{KEPT_ROWS}');
        CREATE TABLE found WITH ('connector' = 'print') AS
        SELECT kept.id, {result} FROM kept JOIN probes ON kept.id = probes.id;"""


def longest_pause(nodes: Cluster, start: float) -> float:
    printed = sorted(moment for worker in nodes.workers for moment in worker.printed if moment > start)
    return max(b - a for a, b in itertools.pairwise([start, *printed, time.monotonic()]))


def upgrade(options: argparse.Namespace) -> Figure:
    """Adds a column to the stored rows and drops it again, while state still grows by 10 MB a second."""
    samples = []
    with cluster(options.binary) as nodes:
        nodes.add_workers(1, slots=2)
        nodes.submit("job", keeping(rows=100 * KEPT_ROWS), 2)
        wait_until(lambda: nodes.status("job")["rows_read"] > KEPT_ROWS, every=0.2)
        nodes.run("rate-limit", "job", "kept", "10000")
        nodes.wait_for_checkpoint("job")
        size = nodes.json("checkpoints", "job")[-1]["bytes"]
        for result in ["text, extra", "text"] * options.runs:
            start = time.monotonic()
            nodes.run("upgrade", "job", "-", script=keeping(result, 100 * KEPT_ROWS))
            samples.append(longest_pause(nodes, start))
    return at_most(f"Longest pause in output during an upgrade with {size / 1e9:.1f} GB of state", samples, 3)


def restore(options: argparse.Namespace) -> Figure:
    with cluster(options.binary) as nodes:
        nodes.add_workers(1, slots=2)
        nodes.submit("job", keeping(), 2)
        wait_until(lambda: nodes.status("job")["rows_read"] > KEPT_ROWS * 1.001, every=0.5)
        savepoint = nodes.run("savepoint", "job").strip()
        folder = Path(savepoint.removeprefix("file://"))
        size = sum(path.stat().st_size for path in folder.rglob("*"))

        copies, restores = [], []
        for _ in range(options.runs):
            warm(folder)
            os.sync()
            start = time.monotonic()
            subprocess.run(["cp", "-r", "--reflink=never", folder, nodes.scratch / "copy"], check=True)
            copies.append(time.monotonic() - start)
            shutil.rmtree(nodes.scratch / "copy")

            # A new worker, so that nothing of the state is on its disk.
            nodes.workers[-1].kill()
            wait_until(lambda: not nodes.json("workers"))
            shutil.rmtree(nodes.scratch / f"worker-{len(nodes.workers) - 1}")
            warm(nodes.storage / "jobs/job")
            os.sync()
            start = time.monotonic()
            nodes.add_workers(1, slots=2)
            wait_until(lambda: nodes.workers[-1].printed)
            restores.append(nodes.workers[-1].printed[0] - start)
    copy, restored = statistics.median(copies), statistics.median(restores)
    measured = f"{restored / copy:.1f} times ({restored:.2f} s and {copy:.2f} s)"
    name = f"Restoring {size / 1e9:.1f} GB of state on a new worker, over `cp -r` of its files"
    return Figure(name, measured, "2 times", restored <= 2 * copy and size >= 2e9)


def back_pressure(options: argparse.Namespace) -> Figure:
    """The source is unlimited, and the task behind the exchange hashes 10 kB for each change."""
    script = """
        CREATE TABLE events (k INT, v INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000',
          'fields.k.min' = '1', 'fields.k.max' = '1000000', 'fields.v.min' = '1000', 'fields.v.max' = '9999');
        CREATE TABLE hashes (k INT, hash STRING) WITH ('connector' = 'blackhole');
        INSERT INTO hashes SELECT k, MD5(REPEAT(CAST(SUM(v) AS STRING), 2500)) FROM events GROUP BY k;"""
    durations: dict[int, float] = {}
    with cluster(options.binary) as nodes:
        nodes.add_workers(2, slots=1)
        nodes.submit("job", script, 2)
        while len(durations) < 10:
            nodes.wait_for_checkpoint("job")
            durations |= {each["id"]: each["duration_ms"] / 1000 for each in nodes.json("checkpoints", "job")}
    return at_most("A checkpoint under full back-pressure", list(durations.values()), 2)


def two_workers(options: argparse.Namespace) -> Figure:
    """Nexmark's q4 sends every bid through a keyed exchange, so half of them cross between the workers."""
    data, script = SUITES["nexmark"].timed_input(), SUITES["nexmark"].queries()["q4"].into_sink()
    freshet = Freshet(options.binary)
    warm(data.folder)
    alone = median(options.runs, lambda: freshet.time(script, data, STREAMING)).seconds
    together = median(options.runs, lambda: freshet.time_on_cluster(script, data, STREAMING, workers=2)).seconds
    measured = f"{alone / together:.0%} ({together:.2f} s and {alone:.2f} s)"
    return Figure("Throughput of two workers, over one process's", measured, "70%", alone / together >= 0.7)


def start_many_jobs(nodes: Cluster) -> None:
    """Returns once the jobs from job-0 to job-99 have each taken five checkpoints."""

    def healthy() -> int:
        jobs = nodes.json("jobs")
        return sum(job["state"] == "running" and (job["last_checkpoint"] or 0) >= 5 for job in jobs)

    nodes.add_workers(2, slots=50)
    for number in range(100):
        nodes.submit(f"job-{number}", counting(10, "blackhole"), 1)
    wait_until(lambda: healthy() == 100, every=1)


def many_jobs(options: argparse.Namespace) -> Figure:
    with cluster(options.binary) as nodes:
        start_many_jobs(nodes)
        restarts = sum(job["restarts"] for job in nodes.json("jobs"))
        memory = sum(node.resident_bytes() for node in nodes.workers + nodes.coordinators)
    measured = f"100, with {restarts} restarts, in {memory / 2**20:.0f} MiB"
    return Figure("Small jobs running and checkpointing at once", measured, "100", restarts == 0)


if __name__ == "__main__":
    failover = [worker_death, rescale, silent_worker, silent_leader]
    sys.exit(report(__doc__, [*failover, restore, upgrade, back_pressure, two_workers, many_jobs]))
