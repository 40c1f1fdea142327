"""Whole commands in processes of their own, each in a new folder and with an empty cache."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from speed import release
from speed.bench import Bench, counts_cpu_time


@dataclass(frozen=True)
class Ran:
    seconds: float
    folder: Path


def run_gda(bench: Bench, command: str, code: Path = release.CHECKOUT, status: int = 0) -> Ran:
    folder, began = Path(tempfile.mkdtemp(dir=bench.folder)), perf_counter()
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "gda_lightning", *command.split()],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": str(folder / "cache"), "PYTHONPATH": str(code)},
            stdout=log,
            stderr=log,
        )
    if counts_cpu_time():
        _, ended, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = (
            os.waitstatus_to_exitcode(ended),
            usage.ru_utime + usage.ru_stime,
        )
    else:
        process.wait()
        seconds = perf_counter() - began
    if process.returncode != status:
        printed = (folder / "log.txt").read_text()
        sys.exit(f"gda {command} ended with status {process.returncode}:\n{printed}")
    return Ran(seconds, folder)


def now_and_released(bench: Bench, command: str, added_now: str = "") -> tuple[Ran, Ran]:
    """On one core the two run at once, so that whatever else the machine does slows both alike."""
    with ThreadPoolExecutor(2 if counts_cpu_time() else 1) as threads:
        then = threads.submit(run_gda, bench, command, release.unpacked(bench))
        return threads.submit(run_gda, bench, f"{command} {added_now}").result(), then.result()
