"""Runs cells in a process of its own, so that torch is imported once and a crash costs one."""

import json
import os
import queue
import sys
import threading
import traceback
from contextlib import suppress

from gda_lightning.errors import InputError, RunError
from gda_lightning.settings import Config
from gda_lightning.system.console import show_messages
from gda_lightning.system.tuning import tune_own_process

LOG = "log.txt"


def run_cell(config: Config) -> str | None:
    """None, or why the cell failed."""
    from gda_lightning.workflows.execute import execute

    show_messages()
    try:
        execute("train", config)
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:  # Whatever it is, the other cells should still run.
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def _serve() -> None:
    """Read one config a line, and answer each with a line."""
    jobs: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            jobs.put(line)
        os._exit(1)  # The study has ended or died.

    threading.Thread(target=listen, daemon=True).start()
    answers = os.fdopen(os.dup(1), "w")
    while config := json.loads(jobs.get()):
        os.makedirs(config["out"], exist_ok=True)
        with open(os.path.join(config["out"], LOG), "ab") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
        print(json.dumps(run_cell(config)), file=answers, flush=True)


if __name__ == "__main__":
    tune_own_process()
    with suppress(KeyboardInterrupt):
        _serve()
