"""A cluster of real processes on loopback, with a local folder as its storage."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 300
# Loopback is never reached through a proxy.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition: Callable[[], object], every: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster made no progress")
        time.sleep(every)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


class Node:
    """A coordinator or a worker, and when it printed each row."""

    def __init__(self, command: list[str], environment: dict[str, str], folder: Path, log: Path) -> None:
        self.address = free_address()
        self.printed: list[float] = []
        with log.open("a") as errors:
            self.process = subprocess.Popen(
                [*command, "--listen", self.address], env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=errors
            )
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        for _ in self.process.stdout or ():
            self.printed.append(time.monotonic())

    def listens(self) -> bool:
        host, port = self.address.split(":")
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, binary: Path, scratch: Path, folder: Path, stack: ExitStack) -> None:
        self.binary, self.scratch, self.folder, self.stack = str(binary), scratch, folder, stack
        self.storage = scratch / "storage"
        self.output = scratch / "output"
        self.output.mkdir()
        self.environment = {"FRESHET_TOKEN": secrets.token_hex()}
        self.coordinators: list[Node] = []
        self.workers: list[Node] = []

    @property
    def url(self) -> str:
        """Of the first coordinator."""
        return f"http://{self.coordinators[0].address}"

    @property
    def token(self) -> str:
        return self.environment["FRESHET_TOKEN"]

    def api(self, method: str, route: str, body: object = None, token: str | None = None) -> Any:
        """Calls a route under /api/v1, by default as the admin."""
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/v1/{route}", data, headers, method=method)
        with DIRECT.open(request, timeout=PATIENCE_SECONDS) as answer:
            return json.loads(answer.read() or "null")

    def start(self, *arguments: str) -> Node:
        node = Node([self.binary, *arguments], self.environment, self.folder, self.scratch / "log")
        self.stack.callback(node.kill)
        return node

    def add_coordinator(self, storage: str | None = None, *options: str) -> None:
        """The first one leads."""
        self.coordinators.append(self.start("coordinator", "--storage", storage or str(self.storage), *options))
        self.environment["FRESHET_COORDINATOR"] = ",".join(node.address for node in self.coordinators)
        wait_until(lambda: self.json("jobs") is not None)

    def add_workers(self, count: int, slots: int, memory: str = "2g") -> None:
        before = len(self.json("workers"))
        for _ in range(count):
            data = self.scratch / f"worker-{len(self.workers)}"
            options = [f"--slots={slots}", f"--memory={memory}", f"--data-dir={data}"]
            options += [f"--allow-path={folder}" for folder in [self.folder, self.output]]
            self.workers.append(self.start("worker", *options))
        wait_until(lambda: len(self.json("workers")) >= before + count)

    def run(self, *arguments: str, script: str = "") -> str:
        command = [self.binary, *arguments]
        return subprocess.run(
            command, input=script, env=self.environment, cwd=self.folder, capture_output=True, text=True, check=True
        ).stdout

    def json(self, *arguments: str) -> Any:
        """None while there is no leader to answer."""
        try:
            return json.loads(self.run(*arguments, "--output", "json"))
        except subprocess.CalledProcessError:
            return None

    def submit(self, name: str, script: str, parallelism: int = 1, *options: str) -> None:
        script = f"SET 'execution.checkpointing.interval' = '1s';\n{script}"
        self.run("submit", "-", "--name", name, f"--parallelism={parallelism}", *options, script=script)

    def status(self, name: str) -> dict[str, Any]:
        status: dict[str, Any] = self.json("status", name) or {}
        if status.get("state") == "failed":
            raise RuntimeError(status["error"])
        return status

    def wait_for_checkpoint(self, name: str, every: float = 0.1) -> None:
        before = self.status(name).get("last_checkpoint") or 0
        wait_until(lambda: (self.status(name).get("last_checkpoint") or 0) > before, every)


@contextmanager
def cluster(binary: Path, coordinators: int = 1, folder: Path | None = None) -> Iterator[Cluster]:
    """Its jobs may read the folder. Every process is ended on the way out."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as empty, ExitStack() as stack:
        started = Cluster(binary.resolve(), Path(scratch), folder or Path(empty), stack)
        try:
            for _ in range(coordinators):
                started.add_coordinator()
            yield started
        except Exception as error:
            error.add_note(getattr(error, "stderr", "") + (Path(scratch) / "log").read_text()[-4000:])
            raise
