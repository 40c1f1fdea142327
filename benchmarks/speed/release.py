"""Release 0.1, taken from this checkout's history, as a rival in its own process."""

import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from speed.bench import Bench, Rate, counts_cpu_time

COMMIT, CHECKOUT = "b2a3c4c", Path(__file__).resolve().parents[2]


def unpacked(bench: Bench) -> Path:
    if not (folder := bench.folder / "release").exists():
        done = subprocess.run(["git", "-C", CHECKOUT, "archive", COMMIT], capture_output=True)
        if done.returncode:
            sys.exit(f"This part needs a git clone with commit {COMMIT}: {done.stderr.decode()}")
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            archive.extractall(folder, filter="data")
    return folder


@contextmanager
def rival(bench: Bench, job: str, amount: int) -> Iterator[Rate]:
    """Each call has the release do one round of a job in `in_release.py`."""
    folder, script = unpacked(bench), Path(__file__).with_name("in_release.py")
    clock = "process_time" if counts_cpu_time() else "perf_counter"
    with subprocess.Popen(
        [sys.executable, "-P", script, job, str(amount), clock],
        cwd=bench.folder,
        env={**os.environ, "PYTHONPATH": f"{folder}{os.pathsep}{folder / 'benchmarks'}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def rate() -> float:
            print(file=process.stdin, flush=True)
            return amount / float(process.stdout.readline())

        process.stdout.readline()  # Its imports would otherwise run beside our first round.
        try:
            yield rate
        finally:
            process.terminate()  # A loader's forked workers hold its input open, so it never ends.
