"""Wall time and peak memory of whole commands, each with an empty cache. For Linux."""

import os
import subprocess
import sys
from time import perf_counter

from common import print_table, start

COMMANDS = [
    "train generator=edm mG=1e6",
    "study data=digits augment=none steps=300 study.mG=[0,3000]",
    "simulate",
    "simulate d=50 mS=10 gamma=1",
    "simulate d=50 mS=10 gamma=1e6",
]

if __name__ == "__main__":
    folder, rows = start("commands").resolve(), []
    for number, command in enumerate(COMMANDS):
        began = perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "gda_lightning", *command.split()],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": str(folder / f"cache-{number}")},
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"gda {command} failed.")
        seconds, gigabytes = perf_counter() - began, usage.ru_maxrss * 1024 / 1e9
        rows.append([f"`gda {command}`", f"{seconds:.1f} s", f"{gigabytes:.2f} GB"])
    print_table(["Command", "Time", "Peak memory"], rows)
