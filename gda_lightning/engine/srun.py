"""Reads from SLURM's environment variables how this process was started."""

import os
import re
from contextlib import suppress
from typing import NamedTuple


class Step(NamedTuple):
    """The processes that one srun started."""

    tasks: int
    nodes: int
    tasks_by_node: str  # SLURM writes "4(x2)", or "3,2" if they are uneven.


def _is_a_shell_of_srun() -> bool:
    """Tell whether this runs under `srun --pty bash`, whose other tasks have no shell.

    Child jobs inherit its variable but not its terminal, so both are checked.
    """
    if "SLURM_PTY_PORT" in os.environ:
        with suppress(OSError), open(os.ctermid()):
            return True
    return False


def step() -> Step | None:
    """Return the job step, or None unless this process is one of several tasks.

    SLURM_NTASKS cannot tell, as a batch script and salloc's shell have it too.
    """
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks < 2 or _is_a_shell_of_srun():
        return None
    by_node = os.environ["SLURM_STEP_TASKS_PER_NODE"]
    # A batch script is alone on its node, but inherits the step that sbatch was called from.
    if os.environ.get("SLURM_GTIDS") == "0" and not re.match(r"1\b", by_node):
        return None
    return Step(tasks, int(os.environ["SLURM_STEP_NUM_NODES"]), by_node)


def unused_tasks() -> int:
    """Return how many tasks the job asked for if no srun has started them, and otherwise 0."""
    tasks = int(os.environ.get("SLURM_NTASKS", 1))
    return tasks if tasks > 1 and not step() else 0


def command_for(nodes: int, per_node: int) -> str:
    """Return the srun command that starts this many tasks."""
    return f"srun --nodes={nodes} --ntasks-per-node={per_node} --kill-on-bad-exit=1"
