"""Times help, mistakes and simulations, from the start of the process."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from common import print_table

from speed.bench import Bench, counts_cpu_time, format_spread, spread

CHECKOUT = Path(__file__).resolve().parents[2]
EXIT_STATUS_BY_COMMAND = {
    "--help": 0,
    "train --help": 0,
    "train mg=5": 2,
    "train trainer.device=2": 2,
    "study generator.steps=-5": 2,
    "simulate": 0,
    "simulate d=50 mS=10 gamma=1": 0,
    "simulate d=50 mS=10 gamma=1e6": 0,
}


def _clock() -> float:
    if not counts_cpu_time():
        return perf_counter()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _seconds(bench: Bench, command: str) -> float:
    """Run `gda` once, in a new folder and with an empty cache."""
    folder = tempfile.mkdtemp(dir=bench.folder)
    began = _clock()
    done = subprocess.run(
        [sys.executable, "-m", "gda_lightning", *command.split()],
        cwd=folder,
        env={**os.environ, "XDG_CACHE_HOME": folder, "PYTHONPATH": str(CHECKOUT)},
        capture_output=True,
        text=True,
    )
    seconds = _clock() - began
    if done.returncode != EXIT_STATUS_BY_COMMAND[command]:
        sys.exit(f"gda {command} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return seconds


def measure(bench: Bench) -> dict:
    found = {
        command: spread([_seconds(bench, command) for _ in range(bench.rounds)])
        for command in EXIT_STATUS_BY_COMMAND
    }
    rows = [[f"`gda {command}`", format_spread(times, " s")] for command, times in found.items()]
    print_table(["Command", "Time"], rows)
    return {"commands": found}
