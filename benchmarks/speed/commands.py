"""Wall time of whole commands, each with an empty cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from common import print_table

from speed.bench import Bench, spread, written

# Each with its exit status, and how often it runs.
COMMANDS = {
    "--help": (0, 5),
    "train --help": (0, 5),
    "train mg=5": (2, 5),
    "train trainer.device=2": (2, 5),
    "study generator.steps=-5": (2, 5),
    "simulate": (0, 5),
    "simulate d=50 mS=10 gamma=1": (0, 5),
    "simulate d=50 mS=10 gamma=1e6": (0, 5),
    "train data=digits generator=edm mG=1e6": (0, 1),
    "study data=digits augment=none steps=300 study.mG=[0,3000]": (0, 1),
    "study data=digits": (0, 1),
}


def _seconds(bench: Bench, command: str, status: int) -> float:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        began = perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "gda_lightning", *command.split()],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": str(Path(folder, "cache"))},
            capture_output=True,
            text=True,
        )
        if done.returncode != status:
            sys.exit(f"gda {command} ended with status {done.returncode}:\n{done.stderr}")
        return perf_counter() - began


def measure(bench: Bench) -> dict:
    found, rows = {}, []
    for command, (status, repeats) in COMMANDS.items():
        seconds = found[command] = spread(
            [_seconds(bench, command, status) for _ in range(repeats)]
        )
        once = f"{seconds['median']:.0f} s"
        rows.append([f"`gda {command}`", written(seconds, " s") if repeats > 1 else once])
    print_table(["Command", "Time"], rows)
    return {"commands": found}
