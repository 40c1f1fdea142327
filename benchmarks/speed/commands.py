"""The time of help, mistakes and simulations, from the process's start."""

from common import print_table

from speed.bench import Bench, spread, written
from speed.running import run_gda

COMMANDS = {  # Each with its exit status.
    "--help": 0,
    "train --help": 0,
    "train mg=5": 2,
    "train trainer.device=2": 2,
    "study generator.steps=-5": 2,
    "simulate": 0,
    "simulate d=50 mS=10 gamma=1": 0,
    "simulate d=50 mS=10 gamma=1e6": 0,
}


def measure(bench: Bench) -> dict:
    found = {
        command: spread(
            [run_gda(bench, command, status=status).seconds for _ in range(bench.rounds)]
        )
        for command, status in COMMANDS.items()
    }
    rows = [[f"`gda {command}`", written(seconds, " s")] for command, seconds in found.items()]
    print_table(["Command", "Time"], rows)
    return {"commands": found}
