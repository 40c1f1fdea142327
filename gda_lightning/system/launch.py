"""Starts one process per device.

Lightning's own launcher would run the user's whole script again for each Trainer. A run has
several, and may come from a notebook or a sweep, so each run gets processes of its own.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError, RunError
from gda_lightning.system.hardware import usable_cores
from gda_lightning.system.signals import Deferred, leave_as_signalled
from gda_lightning.system.tuning import tune_own_process

POLL_SECONDS = 0.1
GRACE_SECONDS, SAVING_SECONDS = 10, 60


def launched_world_size() -> int | None:
    """The number of processes, if torchrun, srun or `launch` started this one."""
    if "LOCAL_RANK" in os.environ:
        return int(os.environ.get("WORLD_SIZE", 1))
    if "SLURM_PROCID" in os.environ and int(os.environ.get("SLURM_NTASKS", 1)) > 1:
        return int(os.environ["SLURM_NTASKS"])
    return None


def launched_rank() -> int:
    if launched_world_size() is None:
        return 0
    return int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))


def python_path() -> str:
    """What lets a child import whatever this process can."""
    return os.pathsep.join(entry or os.getcwd() for entry in sys.path)


@contextmanager
def reserved_port() -> Iterator[int]:
    """Rank 0 listens only after its imports. Linux lets it, and gives the port to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        yield port


def _environment(count: int, port: int) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count))}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    return {
        **defaults,
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "NODE_RANK": "0",
        "PYTHONPATH": python_path(),
    }


def let_save(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + SAVING_SECONDS
    while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        if process.stdin:
            process.stdin.close()
    for process in processes:
        try:
            process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def launch(module: str, job: dict[str, Any], count: int) -> None:
    """Run `module`, which calls `serve`, in `count` processes. One failure ends them all."""
    with reserved_port() as port, tempfile.TemporaryDirectory(prefix="gda-") as folder:
        environment, mailbox = _environment(count, port), Path(folder)
        (mailbox / "job.json").write_text(json.dumps(job))
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", module, folder],
                env={**environment, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdin=subprocess.PIPE,
            )
            for rank in range(count)
        ]
        deferred = Deferred()
        try:
            deferred.start()
            while (statuses := [process.poll() for process in processes]) != [0] * count:
                if deferred.number:
                    let_save(processes)
                    leave_as_signalled(deferred.number)
                for kind in (InputError, RunError):
                    if (report := mailbox / kind.__name__).exists():
                        raise kind(report.read_text(encoding="utf-8"))
                for rank, status in enumerate(statuses):
                    if status:
                        raise RunError(f"the process of rank {rank} ended with status {status}.")
                time.sleep(POLL_SECONDS)
        finally:
            deferred.end()
            stop(processes)


def _exit_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns once the launcher closes the pipe, or dies.
    os._exit(1)


def serve(work: Callable[[dict[str, Any]], object]) -> None:
    """The child's side of `launch`."""
    tune_own_process()
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    mailbox = Path(sys.argv[1])
    try:
        work(json.loads((mailbox / "job.json").read_text()))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, RunError) as error:
        draft = mailbox / str(os.getpid())
        draft.write_text(str(error), encoding="utf-8")
        draft.replace(mailbox / type(error).__name__)
        # Leaving first would bury the message under the other ranks' connection errors.
        time.sleep(GRACE_SECONDS)
        sys.exit(1)
