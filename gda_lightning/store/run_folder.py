"""A run's folder: claimed, resumed, and never overwritten by a different run."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from gda_lightning.config.command import CommandSettings
from gda_lightning.config.identity import differences
from gda_lightning.errors import InputError
from gda_lightning.store.files import FORMAT, atomic, check_format, read_json
from gda_lightning.store.results import ANSWERS, RESULTS, Finished, write_results

log = logging.getLogger(__name__)
Inputs = Mapping[str, str]  # Digests of what the settings only point to, such as the data.
BEGAN_IN = "began_in_precision"
WRITTEN = (
    *(RESULTS, "metrics.csv", "checkpoints", "model.safetensors", "stability.json", "gap.png"),
    *("samples.png", "samples.npz", "neighbours.png", "generator.safetensors"),
    *("results.csv", "figure.png", ANSWERS, "report.html", "predictions.csv"),
    *("certificate.json", "posterior.safetensors", "posterior.npz", "real_only"),
    *("confusion.png", "mistakes.png", "classes.png", "model.onnx", "stability.png"),
)


def _check_same_run(file: Path, settings: CommandSettings, inputs: Inputs) -> None:
    try:
        stored = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError:
        stored = None
    if not isinstance(stored, dict) or not {"format", "command"} <= stored.keys():
        raise InputError(f"{file} was not written by a run. Choose another out=.")
    check_format(stored["format"], file)
    changed = (
        {"command": (stored["command"], settings.verb)}
        if stored["command"] != settings.verb
        else {}
    )
    changed = changed or differences(stored, settings)
    if BEGAN_IN not in stored and changed.get("model.bfloat16") == (False, "auto"):
        del changed["model.bfloat16"]  # The default then, and what auto comes to in such a run.
    if changed:
        listed = [f"{name} was {old}, is {new}" for name, (old, new) in changed.items()]
        raise InputError(
            f"{file.parent} holds a different run: {'; '.join(listed[:4])}. Choose another out=."
        )
    if names := [name for name, x in inputs.items() if stored["inputs"].get(name, x) != x]:
        what = " and ".join(names)
        raise InputError(f"the {what} changed since the run in {file.parent}. Choose another out=.")


@contextmanager
def claimed(
    settings: CommandSettings, out: Path, inputs: Inputs, precision: int | str | None = None
) -> Iterator[bool]:
    """Hold the folder for this run, and yield whether it is already finished."""
    file, lock = out / "config.yaml", FileLock(out / ".lock")
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is running in {out}. Choose another out=.") from None
    except OSError as error:
        raise InputError(f"out={out} cannot be written: {error.strerror}.") from error
    try:
        if file.exists():
            _check_same_run(file, settings, inputs)
        elif taken := [name for name in WRITTEN if (out / name).exists()]:
            raise InputError(f"{out} already holds {taken[0]}. Choose another out=.")
        if not file.exists() or settings.widens_in_place:
            content = {"format": FORMAT, "command": settings.verb, **settings.as_plain()}
            content |= {"out": str(out), "inputs": dict(inputs)}
            content |= {BEGAN_IN: precision} if precision else {}
            with atomic(file) as temporary:
                text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
                temporary.write_text(text, encoding="utf-8")
        yield (out / RESULTS).exists()
    finally:
        lock.release()


def recorded_precision(out: Path) -> int | str | None:
    """Of a claimed folder."""
    return yaml.safe_load((out / "config.yaml").read_bytes()).get(BEGAN_IN)


def unless_finished(
    settings: CommandSettings, out: Path, inputs: Inputs, work: Callable[[], Any]
) -> Finished:
    """For a command of one process. `work` writes its files, and returns its typed results."""
    with claimed(settings, out, inputs) as finished:
        if finished:
            log.info("This run is already finished.")
        else:
            write_results(out / RESULTS, work())
        return Finished(out, read_json(out / RESULTS))
