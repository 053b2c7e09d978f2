"""A scratch folder and the processes that run in it. Leaving the `with` block removes both."""

import http.client
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NEARSHARD_BUILD", REPOSITORY / "build")).resolve()
WAIT_SECONDS = 60
RUN_SECONDS = 600
STOP_SECONDS = 10
POLL_SECONDS = 0.01
REMOVING_THREADS = 64

Command = Sequence[str | int | Path]


class RigError(Exception):
    """A server or a client failed. The message is meant for the user."""


def http_get(port: int, path: str) -> bytes:
    """Raises OSError unless the reply is 200."""
    connection = http.client.HTTPConnection(HOST, port, timeout=WAIT_SECONDS)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        if reply.status != 200:
            raise OSError(f"GET {path} on port {port} gave status {reply.status}")
        return reply.read()
    finally:
        connection.close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _launcher(command: Command, core: int | None) -> list[str]:
    # The kernel kills the child if this process dies with no chance to clean up.
    prefix = ["setpriv", "--pdeathsig", "KILL"]
    if core is not None:
        prefix += ["taskset", "--cpu-list", str(core)]
    return prefix + [str(word) for word in command]


def _environment() -> dict[str, str]:
    """Without the user's own nearshard settings and proxies, and with the servers' folder."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("NEARSHARD_") and not name.lower().endswith("_proxy")
    }
    return kept | {"PATH": f"{BUILD}:{os.environ.get('PATH', os.defpath)}:/usr/sbin"}


class Process:
    """Runs in the background, with its output in a log file. Start it from the main thread."""

    def __init__(self, command: Command, log: Path, core: int | None) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                _launcher(command, core),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env=_environment(),
                start_new_session=True,
            )

    def wait_until(
        self, what: str, condition: Callable[[], object], seconds: int = WAIT_SECONDS
    ) -> None:
        """Polls until condition() is true. An OSError from it counts as not yet."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check_alive()
            try:
                if condition():
                    return
            except OSError:
                pass
            time.sleep(POLL_SECONDS)
        raise self._failure(f"was not {what} after {seconds} s")

    def check_alive(self) -> None:
        if self._child.poll() is not None:
            raise self._failure(f"ended with status {self._child.returncode}")

    def cpu_seconds(self) -> float:
        """User and system time of all its threads and its living children, to the nanosecond."""
        self.check_alive()
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        # What clock_getcpuclockid() returns on Linux; Python does not wrap it.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in [self.pid, *map(int, children)])

    def peak_resident_bytes(self) -> int:
        """Mapped file pages included."""
        self.check_alive()
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024

    def device_read_bytes(self) -> int:
        """What it has had read from disks, as opposed to the page cache."""
        self.check_alive()
        counts = Path(f"/proc/{self._child.pid}/io").read_text()
        return int(re.findall(r"read_bytes: (\d+)", counts)[0])

    @property
    def pid(self) -> int:
        return self._child.pid

    def pin(self, core: int) -> None:
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), {core})

    def finish(self) -> None:
        """Waits for it to end by itself, and to succeed."""
        try:
            if self._child.wait(RUN_SECONDS) != 0:
                raise self._failure(f"ended with status {self._child.returncode}")
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not end within {RUN_SECONDS} s") from None

    def stop(self) -> None:
        self._child.terminate()
        try:
            self._child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        """With its children."""
        if self._child.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()

    def _failure(self, what: str) -> RigError:
        last_lines = self.log.read_text(errors="replace").splitlines()[-20:]
        return RigError("\n  ".join([f"{shlex.join(self.command)} {what}", *last_lines]))


class Rig:
    """Commands run in the scratch folder, with the build folder first on PATH."""

    def __init__(self, scratch: Path, cleanup: ExitStack) -> None:
        self.scratch = scratch
        self._cleanup = cleanup
        self._processes = 0

    def folder(self, name: str) -> Path:
        path = self.scratch / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def free_port(self) -> int:
        """Stays bound until the rig ends, so that only a server that names it can take it."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.bind((HOST, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port: int = holder.getsockname()[1]
        return port

    def start(self, command: Command, core: int | None = None) -> Process:
        self._processes += 1
        process = Process(command, self.scratch / f"process-{self._processes}.log", core)
        self._cleanup.callback(process.stop)
        return process

    def run(
        self, command: Command, core: int | None = None, stdin: str = "", seconds: int = RUN_SECONDS
    ) -> str:
        """Runs a command to its end and returns its output. Any thread."""
        shown = shlex.join(str(word) for word in command)
        try:
            done = subprocess.run(
                _launcher(command, core),
                input=stdin,
                capture_output=True,
                text=True,
                errors="replace",
                cwd=self.scratch,
                env=_environment(),
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise RigError(f"{shown} did not end within {seconds} s") from None
        if done.returncode != 0:
            said = (done.stderr or done.stdout).strip()
            raise RigError(f"{shown} ended with status {done.returncode}\n{said}")
        return done.stdout


def _remove_deep_folders(scratch: Path) -> None:
    """Side by side: a node may leave millions of files, and each removal can wait for the disk."""
    folders = [path for path in scratch.glob("*/*/*") if path.is_dir()]
    with ThreadPoolExecutor(REMOVING_THREADS) as threads:
        for folder in folders:
            threads.submit(shutil.rmtree, folder, ignore_errors=True)


@contextmanager
def open_rig(parent: Path = BUILD) -> Iterator[Rig]:
    """The default parent is the build folder, because /tmp is often not a disk."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="scratch-", dir=parent))
        cleanup.callback(_remove_deep_folders, Path(scratch))
        yield Rig(Path(scratch).resolve(), cleanup)
