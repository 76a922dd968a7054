"""Someone who follows one page from top to bottom, in a folder of their own, with only the test's servers."""

import os
import re
import signal
import socket
import subprocess
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

from pages import BINARY
from processes import free_address, wait_until
from results import has_table

PAGE_ADDRESS = re.compile(r"(?:127\.0\.0\.1|0\.0\.0\.0):(707\d)\b")
FOREIGN_URL = re.compile(r"\w://(?!127\.0\.0\.1:|\$FRESHET_COORDINATOR/)")
OUTSIDE_TOOL = re.compile(r"\b(?:apt-get|cargo|docker|kubectl|pip|sudo) ")
LOCAL_CONNECTORS = {"blackhole", "datagen", "filesystem", "print", "prometheus"}
# A command with this comment is interrupted once it has printed what the page shows, or else anything.
UNTIL_INTERRUPTED = "# until Ctrl-C"


def listens(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def end_group(shell: "subprocess.Popen[bytes]") -> None:
    """The shell is reaped only now, so its id has not been given to another group."""
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()


def has_exited(shell: "subprocess.Popen[bytes]") -> bool:
    return os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


class Reader:
    def __init__(self, folder: Path, scratch: Path, stack: ExitStack) -> None:
        self.scratch, self.stack = scratch, stack
        (scratch / "freshet").symlink_to(BINARY)
        # Nothing else is inherited: no proxy, no cloud's credentials and no cluster.
        self.environment = {"PATH": f"{scratch}:{os.environ['PATH']}", "HOME": str(scratch), "TMPDIR": str(scratch)}
        self.environment["PWD"] = str(folder)
        self.addresses = defaultdict[str, str](free_address)
        self.shells = 0

    @property
    def folder(self) -> Path:
        return Path(self.environment["PWD"])

    def shell(self, commands: str, shown: str | None = None) -> str:
        """Gives all that they print. Each must succeed. The folder, variables and background processes last."""
        commands = PAGE_ADDRESS.sub(lambda address: self.addresses[address[1]], commands)
        assert not FOREIGN_URL.search(commands), f"give this URL a replacement in setups.toml:\n{commands}"
        assert not OUTSIDE_TOOL.search(commands), f"list this in unrun.py:\n{commands}"
        self.shells += 1
        log, variables = (self.scratch / f"{name}-{self.shells}" for name in ["log", "variables"])
        interruptible = commands.replace(UNTIL_INTERRUPTED, "|| (($? == 130))")
        script = f"set -aeuo pipefail; trap : INT\n{interruptible}\nenv -0 > {variables}"
        with log.open("a") as output:
            shell = subprocess.Popen(
                ["bash", "-c", script],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.stack.callback(end_group, shell)
        try:
            if UNTIL_INTERRUPTED in commands:
                wait_until(lambda: has_exited(shell) or (log.read_text() and has_table(shown or "", log.read_text())))
                assert not has_exited(shell), "it ended before Ctrl-C"
                os.killpg(shell.pid, signal.SIGINT)
            wait_until(lambda: has_exited(shell))
            assert variables.exists(), "a command failed"
            wait_until(lambda: all(listens(address) for address in re.findall(r"--listen (\S+)", commands)))
        except (AssertionError, TimeoutError) as error:
            error.add_note(f"{commands}\nprinted:\n{log.read_text()}")
            raise
        self.environment = dict(pair.split("=", 1) for pair in variables.read_text().split("\0") if pair)
        return log.read_text()

    def sql(self, script: str) -> str:
        """Runs the script, or only checks it if it names a server. An endless table is left after 100 rows."""
        assert "CREATE CATALOG" not in script, "even a check would connect to the catalog's server"
        for table in re.findall(r"CREATE TABLE (\w+)", script):
            uses = re.findall(rf"(?:FROM|JOIN|INTO|TABLE|table' =) '?{table}\b", script)
            assert len(uses) > 1, f"options are checked only in use, so use {table} in setups.toml"
        local = set(re.findall(r"'connector' = '(.*?)'", script)) <= LOCAL_CONNECTORS and "://" not in script
        (self.scratch / "example.sql").write_text(script)
        command = "run --stop-after-rows 100" if local else "check"
        return self.shell(f"freshet {command} {self.scratch}/example.sql ${{PARAMETERS:-}}")
