"""Runs each part in a process of its own, so that a crash or a hang costs only that part.

The processes are forked so that torch is imported once, and so the parent must never use CUDA.
"""

import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch._dynamo  # noqa: F401  Every optimiser imports it.

import gda_lightning.commands.train.command  # noqa: F401

FORK = multiprocessing.get_context("fork")
LOG_CHARACTERS = 6000
OPTIONAL_PACKAGES = ("diffusers", "peft", "pytest")


@dataclass(frozen=True)
class Check:
    folder: Path
    on_gpu: bool
    cifar10: Path | None = None

    @property
    def accelerator(self) -> str:
        return "cuda" if self.on_gpu else "cpu"


Part = Callable[[Check], dict]


def status(passed: bool) -> str:
    return "passed" if passed else "failed"


def missing_extra(error: ModuleNotFoundError) -> dict:
    """Skip for want of an optional package. Any other missing module is a failure."""
    is_optional = (error.name or "").partition(".")[0] in OPTIONAL_PACKAGES
    return {"status": "skipped" if is_optional else "failed", "reason": str(error)}


def _work(part: Part, check: Check) -> None:
    os.setsid()  # Its own children then end with it.
    os.chdir(check.folder)
    with open("log.txt", "w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    sys.stdout.reconfigure(line_buffering=True)
    began = time.monotonic()
    try:
        found = part(check)
    except ModuleNotFoundError as error:
        found = missing_extra(error)
    except Exception as error:
        traceback.print_exc()
        found = {"status": "failed", "reason": repr(error)}
    found["seconds"] = round(time.monotonic() - began, 1)
    (check.folder / "part.json").write_text(json.dumps(found))


def _outcome(folder: Path, exit_code: int | None) -> dict:
    file, log = folder / "part.json", folder / "log.txt"
    if file.exists():
        found = json.loads(file.read_text())
    elif exit_code is None:
        found = {"status": "timed out", "reason": "--patience 2 doubles the limits"}
    else:
        found = {"status": "failed", "reason": f"its process ended with status {exit_code}"}
    if found["status"] not in ("passed", "skipped") and log.exists():
        found["log"] = log.read_text(errors="replace")[-LOG_CHARACTERS:]
    return found


def run_together(parts: dict[str, Part], check: Check, seconds: float) -> dict[str, dict]:
    deadline, running, found = time.monotonic() + seconds, {}, {}
    try:
        for name, part in parts.items():
            folder = check.folder / name
            folder.mkdir()
            running[name] = FORK.Process(target=_work, args=(part, replace(check, folder=folder)))
            running[name].start()
        for name, process in running.items():
            process.join(max(0, deadline - time.monotonic()))
            found[name] = part = _outcome(check.folder / name, process.exitcode)
            print(f"{name}: {part['status']}. {part.get('reason', '')}".strip(), flush=True)
    finally:
        for process in running.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()
    return found
