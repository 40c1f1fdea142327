"""Starts one process per device.

Lightning's own launcher would run the user's whole script again for each Trainer. A run has
several, and may come from a notebook or a sweep, so each run gets processes of its own.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gda_lightning.engine import srun
from gda_lightning.engine.children import Child, supervised
from gda_lightning.engine.hardware import usable_cores


def launched_world_size() -> int | None:
    """Return the number of processes if torchrun, srun or `launch` started this one."""
    if "LOCAL_RANK" in os.environ:
        return int(os.environ.get("WORLD_SIZE", 1))
    step = srun.step()
    return step.tasks if step else None


def launched_rank() -> int:
    """Return this process's global rank, which is 0 if no launcher started it."""
    if launched_world_size() is None:
        return 0
    return int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))


@contextmanager
def reserved_port() -> Iterator[int]:
    """Yield a free port. Linux lets us hold it, so that no other program takes it first."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        yield port


def _environment(rank: int, count: int, port: int) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": str(max(1, usable_cores() // count))}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": count, "NODE_RANK": 0}
    group |= {"RANK": rank, "LOCAL_RANK": rank}
    return {**defaults, **os.environ, **{name: str(value) for name, value in group.items()}}


def launch(count: int, function: str, *arguments: Any) -> Any:
    """Call "module:function" on `count` ranks, and return rank 0's result.

    If one rank fails, all of them end.
    """
    with reserved_port() as port:
        ranks = [
            Child(_environment(x, count, port), f"the process of rank {x}") for x in range(count)
        ]
        with supervised(ranks) as pause:
            for rank in ranks:
                rank.start(function, *arguments)
            while True:
                results = [rank.result() for rank in ranks if rank.done()]
                if len(results) == count:
                    return results[0]
                pause()
