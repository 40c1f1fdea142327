"""Starts and supervises child processes, for DDP ranks and for a study's workers.

A call and its result travel as files in a private folder. A byte on the child's standard input
announces a call, and the end of that input ends the child, so none outlives its parent.
"""

import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from gda_lightning.engine.process import tune_own_process
from gda_lightning.engine.signals import DeferredSignals, exit_for_signal
from gda_lightning.errors import InputError, RunError

POLL_SECONDS = 0.05
SECONDS_TO_SAVE = 60
SECONDS_TO_END = 10


def python_path() -> str:
    """Return the PYTHONPATH that lets a child import whatever this process can."""
    return os.pathsep.join(entry or os.getcwd() for entry in sys.path)


class Worker(Protocol):
    """Runs one call of a "module:function" at a time, in another process."""

    def start(self, function: str, *arguments: Any) -> None: ...
    def done(self) -> bool: ...
    def result(self) -> Any: ...
    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class Child:
    """A Python process that serves one call after another, so that it imports torch once."""

    def __init__(self, environment: Mapping[str, str], name: str = "its process") -> None:
        self._environment = {**os.environ, **environment, "PYTHONPATH": python_path()}
        self._name = name
        self._folder = tempfile.TemporaryDirectory(prefix="gda-")
        self._call, self._result = (Path(self._folder.name, x) for x in ("call", "result"))
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, function: str, *arguments: Any) -> None:
        self._result.unlink(missing_ok=True)
        self._call.write_bytes(pickle.dumps((function, arguments)))
        if self._process is None or self._process.poll() is not None:
            command = [sys.executable, "-m", __name__, self._folder.name]
            self._process = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, env=self._environment
            )
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")

    def done(self) -> bool:
        return self._process is None or self._process.poll() is not None or self._result.exists()

    def result(self) -> Any:
        if not self._result.exists():
            raise RunError(
                f"{self._name} ended with status {self._process and self._process.wait()}."
            )
        value = pickle.loads(self._result.read_bytes())
        if isinstance(value, InputError | RunError):
            raise value
        return value

    def interrupt(self) -> None:
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(SECONDS_TO_END)
            self._process.kill()
            self._process.wait()
        self._folder.cleanup()


@contextmanager
def interruptible(workers: Sequence[Worker]) -> Iterator[Callable[[], None]]:
    """Yield a function that sleeps in a polling loop, and handles signals.

    On a signal it interrupts the workers, waits for them to save their work, and exits.
    """

    def pause() -> None:
        time.sleep(POLL_SECONDS)
        if signals.number:
            for worker in workers:
                worker.interrupt()
            deadline = time.monotonic() + SECONDS_TO_SAVE
            while not all(worker.done() for worker in workers) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            exit_for_signal(signals.number)

    signals = DeferredSignals()
    try:
        signals.start()
        yield pause
    finally:
        signals.end()


@contextmanager
def supervised(workers: Sequence[Worker]) -> Iterator[Callable[[], None]]:
    """Act as `interruptible`, and close the workers at the end."""
    try:
        with interruptible(workers) as pause:
            yield pause
    finally:
        # They close together, because a rank that outlives another prints connection errors.
        with ThreadPoolExecutor(len(workers)) as threads:
            list(threads.map(lambda worker: worker.close(), workers))


def _serve(folder: Path) -> None:
    """Run the parent's calls, in the child, until its standard input ends."""
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        while byte := os.read(sys.stdin.fileno(), 1):
            calls.put(byte)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while calls.get():
        function, arguments = pickle.loads((folder / "call").read_bytes())
        try:
            value = pkgutil.resolve_name(function)(*arguments)
        except (InputError, RunError) as error:
            value = error
        sys.stdout.flush()
        (folder / "draft").write_bytes(pickle.dumps(value))
        (folder / "draft").replace(folder / "result")


if __name__ == "__main__":
    tune_own_process()
    try:
        _serve(Path(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
