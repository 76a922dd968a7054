#!/usr/bin/env python3
"""Runs a cluster with MinIO through one fault after another, and judges whether what it uses levels off."""

import argparse
import contextlib
import itertools
import os
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cache import BENCH
from figures import Figure, show
from processes import Cluster, Node, cluster, free_address, wait_until

SAMPLE_SECONDS = 2
CALM_SECONDS = 12
# Longer than the leader waits for a worker, and than a standby waits for the leader.
PAUSE_SECONDS = 8
TOLERANCE = 1.1
MIB = 1 << 20

EVENTS = """
    SET 'table.exec.state.ttl' = '30 s';
    CREATE TABLE events (id BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '200',
      'fields.id.kind' = 'sequence', 'fields.id.start' = '0', 'fields.id.end' = '999999999');
    CREATE TABLE nowhere (k BIGINT, n BIGINT) WITH ('connector' = 'blackhole');"""
# No key comes twice after its first few rows, so only expiry bounds the state. The join's does not fit in memory.
JOIN = f"""{EVENTS}
    CREATE VIEW padded AS SELECT id / 2 AS k, REPEAT(CAST(id AS STRING), 80) AS padding FROM events;
    INSERT INTO nowhere SELECT a.k, CHAR_LENGTH(a.padding || b.padding) FROM padded a JOIN padded b ON a.k = b.k + 1;"""


def counts(version: int) -> str:
    return f"""{EVENTS} SET 'table.exec.state.ttl' = '{30 + version % 2} s';
        INSERT INTO nowhere SELECT id / 3, COUNT(*) FROM events GROUP BY id / 3;"""


def copies(folder: Path) -> str:
    return f"""{EVENTS}
        CREATE TABLE copies (id BIGINT) WITH ('connector' = 'filesystem', 'path' = '{folder}', 'format' = 'csv',
          'sink.rolling-policy.rollover-interval' = '1 min');
        INSERT INTO copies SELECT id FROM events;"""


def pause(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGSTOP)
    time.sleep(PAUSE_SECONDS)
    process.send_signal(signal.SIGCONT)


def entries(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Files and folders, which may go at any moment."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            with contextlib.suppress(FileNotFoundError):
                yield path, path.stat()


def count(folder: Path) -> int:
    """Each upgrade adds a definition on purpose, to roll back to."""
    return sum("definitions" not in path.parts for path, _ in entries(folder))


def size(folder: Path) -> float:
    return sum({status.st_ino: status.st_size for _, status in entries(folder)}.values()) / MIB


def listed(nodes: list[Node], what: str) -> int:
    return sum(len(list(Path(f"/proc/{node.process.pid}/{what}").iterdir())) for node in nodes)


class Soak:
    """Two coordinators and two workers live throughout, so that a leak in them shows. A third worker is killed."""

    def __init__(self, nodes: Cluster) -> None:
        self.nodes, self.versions = nodes, itertools.count(1)
        self.bucket, self.mirror = nodes.scratch / "drive/soak", nodes.scratch / "mirror"
        self.store = self.start_store()
        for _ in range(2):
            nodes.add_coordinator("s3://soak/cluster", f"--mirror={self.mirror}")
        nodes.add_workers(2, slots=4, memory="8m")
        self.workers = nodes.workers.copy()
        self.victim = self.start_victim()
        for name, script in [("counts", counts(0)), ("join", JOIN), ("copies", copies(nodes.output))]:
            nodes.submit(name, script, 2)

    def start_store(self) -> subprocess.Popen[bytes]:
        self.bucket.mkdir(parents=True)
        address, key = free_address(), secrets.token_hex()
        self.nodes.environment |= {"AWS_ENDPOINT": f"http://{address}", "AWS_REGION": "us-east-1"}
        self.nodes.environment |= {"AWS_ACCESS_KEY_ID": "soak", "AWS_SECRET_ACCESS_KEY": key}
        settings = {"HOME": str(self.nodes.scratch), "PATH": os.environ["PATH"]}
        settings |= {"MINIO_ROOT_USER": "soak", "MINIO_ROOT_PASSWORD": key}
        settings |= dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"], "off")
        command = ["minio", "server", "--quiet", "--address", address, str(self.bucket.parent)]
        store = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.nodes.stack.callback(store.wait)
        self.nodes.stack.callback(store.kill)
        return store

    def start_victim(self) -> Node:
        options = [f"--data-dir={self.nodes.scratch / 'worker-killed'}", f"--allow-path={self.nodes.output}"]
        return self.nodes.start("worker", "--slots=4", "--memory=8m", *options)

    def kill_worker(self) -> None:
        self.victim.kill()
        self.victim = self.start_victim()

    def pause_workers(self) -> None:
        for worker in self.workers:
            pause(worker.process)

    def pause_coordinators(self) -> None:
        """One of them is the leader."""
        for coordinator in self.nodes.coordinators:
            pause(coordinator.process)

    def pause_store(self) -> None:
        pause(self.store)

    def upgrade(self) -> None:
        script = f"SET 'execution.checkpointing.interval' = '1s'; {counts(next(self.versions))}"
        self.nodes.run("upgrade", "counts", "-", script=script)

    def query(self) -> None:
        script = "SELECT k, COUNT(*) FROM (VALUES (1), (2), (1)) AS t (k) GROUP BY k;"
        for _ in range(3):
            self.nodes.run("sql", script=script)

    def recover(self) -> None:
        wait_until(lambda: len(self.nodes.json("workers") or []) == 3, every=1)
        for name in ["counts", "join", "copies"]:
            self.nodes.wait_for_checkpoint(name, every=1)

    def sample(self) -> dict[str, float]:
        sample: dict[str, float] = {}
        for kind, nodes in [("Coordinators", self.nodes.coordinators), ("Workers", self.workers)]:
            sample[f"{kind}' memory, MiB"] = sum(node.resident_bytes() for node in nodes) / MIB
            sample[f"{kind}' descriptors"] = listed(nodes, "fd")
            sample[f"{kind}' threads"] = listed(nodes, "task")
        sample["Workers' disk, MiB"] = sum(size(folder) for folder in self.nodes.scratch.glob("worker-*"))
        for kind, folder in [("Storage", self.bucket), ("Mirror", self.mirror)]:
            sample[f"{kind}, MiB"], sample[f"{kind}, files and folders"] = size(folder), count(folder)
        sample["Hidden files of the sink"] = len(list(self.nodes.output.glob(".*")))
        return sample

    def exactness(self) -> Figure:
        self.nodes.run("stop", "copies")
        ids = [line for file in self.nodes.output.glob("part-*") for line in file.read_text().split()]
        read = self.nodes.status("copies")["rows_read"]
        return Figure("Rows in the sink", f"{len(ids):,}", f"{read:,}, each once", len(ids) == len(set(ids)) == read)


def levelling(name: str, values: list[float]) -> Figure:
    """A third's level is its 90th percentile, since faults make spikes and compaction a sawtooth of several minutes."""
    third = len(values) // 3
    first, middle, last = (statistics.quantiles(values[at : at + third], n=10)[-1] for at in (0, third, 2 * third))
    limit = max(first, middle) * TOLERANCE + 1
    return Figure(name, f"{first:.0f}, {middle:.0f}, {last:.0f}", f"{limit:.0f}", last <= limit)


def soak(binary: Path, minutes: float) -> list[Figure]:
    with cluster(binary, coordinators=0) as nodes:
        run, done = Soak(nodes), threading.Event()
        samples: list[dict[str, float]] = []

        def keep_sampling() -> None:
            while not done.wait(SAMPLE_SECONDS):
                samples.append(run.sample())

        faults: list[Callable[[], None]] = [run.kill_worker, run.upgrade, run.pause_workers, run.query]
        faults += [run.pause_coordinators, run.pause_store]
        sampling = nodes.stack.enter_context(ThreadPoolExecutor()).submit(keep_sampling)
        nodes.stack.callback(done.set)
        end = time.monotonic() + minutes * 60
        for number, fault in enumerate(itertools.cycle(faults), 1):
            run.recover()
            time.sleep(CALM_SECONDS)
            if time.monotonic() > end:
                break
            print(f"{number} {fault.__name__}:", *(f"{value:.0f}" for value in samples[-1].values()), file=sys.stderr)
            fault()
        done.set()
        sampling.result()
        if any(node.process.poll() is not None for node in nodes.coordinators + run.workers):
            raise RuntimeError("a process has exited")
        return [*(levelling(name, [sample[name] for sample in samples]) for name in samples[0]), run.exactness()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=BENCH.parent / "target/release/freshet")
    parser.add_argument("--minutes", type=float, default=30, help="default: %(default)s")
    options = parser.parse_args()
    if not shutil.which("minio"):
        parser.error("minio is not on the PATH; scripts/test installs it under ~/.cache/freshet")
    return show(soak(options.binary, options.minutes))


if __name__ == "__main__":
    sys.exit(main())
