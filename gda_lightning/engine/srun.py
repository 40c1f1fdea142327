"""What SLURM's variables say about this process."""

import os
import re
from contextlib import suppress
from typing import NamedTuple


class Step(NamedTuple):
    """The processes that one srun started."""

    tasks: int
    nodes: int
    tasks_by_node: str  # Such as "4(x2)", or "3,2" if they are uneven.


def _is_a_shell_of_srun() -> bool:
    """`srun --pty bash` gives its other tasks no shell. Its variable outlives it, a tty not."""
    if "SLURM_PTY_PORT" in os.environ:
        with suppress(OSError), open(os.ctermid()):
            return True
    return False


def step() -> Step | None:
    """None unless this process is one of several tasks.

    SLURM_NTASKS cannot tell, as a batch script and salloc's shell have it too.
    """
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) < 2 or _is_a_shell_of_srun():
        return None
    by_node = os.environ["SLURM_STEP_TASKS_PER_NODE"]
    # A batch script is alone on its node, but inherits the step that sbatch was called from.
    if os.environ.get("SLURM_GTIDS") == "0" and not re.match(r"1\b", by_node):
        return None
    return Step(tasks, int(os.environ["SLURM_STEP_NUM_NODES"]), by_node)


def unused_tasks() -> int:
    """The tasks that a job asked for, if no srun has started them."""
    tasks = int(os.environ.get("SLURM_NTASKS", 1))
    return tasks if tasks > 1 and not step() else 0


def command_for(nodes: int, per_node: int) -> str:
    return f"srun --nodes={nodes} --ntasks-per-node={per_node} --kill-on-bad-exit=1"
