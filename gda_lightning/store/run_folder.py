"""A run's folder: claimed, resumed, and never overwritten by a different run."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Protocol

import yaml
from filelock import FileLock, Timeout

from gda_lightning.errors import InputError
from gda_lightning.store import upgrade
from gda_lightning.store.files import FORMAT, atomic, check_format, read_json
from gda_lightning.store.results import ANSWERS, RESULTS, Finished, write_results

log = logging.getLogger(__name__)
Inputs = Mapping[str, str]  # Digests of what the settings only point to, such as the data.
CONFIG = "config.yaml"
CLASS_FOLDERS = "samples_by_class"
PRECISION = "began_in_precision"
# A folder without a config.yaml is refused if it holds one of these, which a run might overwrite.
WRITTEN = (
    *(RESULTS, "metrics.csv", "checkpoints", "model.safetensors", "stability.json", "gap.png"),
    *("samples.png", "samples.npz", "neighbours.png", "generator.safetensors"),
    *("results.csv", "figure.png", ANSWERS, "report.html", "predictions.csv", "groups.csv"),
    *("certificate.json", "posterior.safetensors", "posterior.npz", "real_only"),
    *("confusion.png", "mistakes.png", "classes.png", "model.onnx", "stability.png"),
    *("suspects.csv", "pool_suspects.csv", "operating.png", "familiarity.safetensors"),
    CLASS_FOLDERS,
)


class Storable(Protocol):
    """What a folder needs of a command's settings."""

    verb: ClassVar[str]

    def as_plain(self) -> Any: ...

    def differences_from(self, stored: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]: ...


def read_config(folder: Path) -> dict[str, Any] | None:
    """Return the folder's stored settings in today's form, or None if no run wrote any."""
    try:
        stored = yaml.safe_load((folder / CONFIG).read_bytes())
    except (OSError, yaml.YAMLError):
        return None
    if not isinstance(stored, dict) or not {"format", "command"} <= stored.keys():
        return None
    check_format(stored["format"], folder / CONFIG)
    return upgrade.config(stored)


def changed_keys(stored: Mapping[str, Any], settings: Storable) -> dict[str, tuple[Any, Any]]:
    """Return the stored and the wanted value of each key that makes this another run."""
    if stored["command"] != settings.verb:
        return {"command": (stored["command"], settings.verb)}
    return upgrade.real_changes(stored, settings.differences_from(stored))


def _check_same_run(
    out: Path, stored: Mapping[str, Any], settings: Storable, inputs: Inputs
) -> None:
    if changed := changed_keys(stored, settings):
        listed = [f"{name} was {old}, is {new}" for name, (old, new) in changed.items()]
        raise InputError(
            f"{out} holds a different run: {'; '.join(listed[:4])}. Choose another out=."
        )
    names = [name for name, x in inputs.items() if stored["inputs"].get(name, x) != x]
    is_pool = stored.get("generator", {}).get("name") == "pool"
    images_changed = "data" in names or (is_pool and "generator" in names)
    if images_changed and upgrade.is_from_earlier_release(stored):
        upgrade.report_other_images(out, stored, finished=(out / RESULTS).exists())
    elif names:
        what = " and ".join(names)
        raise InputError(f"the {what} changed since the run in {out}. Choose another out=.")


@contextmanager
def claimed(
    settings: Storable, out: Path, inputs: Inputs, precision: int | str | None = None
) -> Iterator[bool]:
    """Hold the folder for this run, and yield whether the run is already finished."""
    lock = FileLock(out / ".lock")
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is running in {out}. Choose another out=.") from None
    except OSError as error:
        raise InputError(f"out={out} cannot be written: {error.strerror}.") from error
    try:
        if stored := read_config(out):
            _check_same_run(out, stored, settings, inputs)
        elif (out / CONFIG).exists():
            raise InputError(f"{out / CONFIG} was not written by a run. Choose another out=.")
        elif taken := [name for name in WRITTEN if (out / name).exists()]:
            raise InputError(f"{out} already holds {taken[0]}. Choose another out=.")
        else:
            _write_config(settings, out, inputs, upgrade.RELEASE, precision)
        yield (out / RESULTS).exists()
    finally:
        lock.release()


def _write_config(
    settings: Storable, out: Path, inputs: Inputs, release: str, precision: int | str | None = None
) -> None:
    content = {"format": FORMAT, "command": settings.verb, "release": release}
    content |= settings.as_plain() | {"out": str(out), "inputs": dict(inputs)}
    content |= {PRECISION: precision} if precision else {}
    with atomic(out / CONFIG) as temporary:
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        temporary.write_text(text, encoding="utf-8")


def update_config(settings: Storable, out: Path) -> None:
    """Record that the claimed folder has been given more work, as a study's can be."""
    stored = read_config(out)
    assert stored is not None
    _write_config(settings, out, stored["inputs"], stored["release"])


def unless_finished(
    settings: Storable, out: Path, inputs: Inputs, work: Callable[[], Any]
) -> Finished:
    """Run a command of one process. `work` writes its files, and returns its typed results."""
    with claimed(settings, out, inputs) as finished:
        if finished:
            log.info("This run is already finished.")
        else:
            write_results(out / RESULTS, work())
        return Finished(out, read_json(out / RESULTS))


def warn_of_earlier_faults(out: Path) -> None:
    """Warn if an earlier release got the run in this folder wrong, or a trial of that study."""
    for folder in (out, *out.glob("cells/diffusers-*")):
        if (stored := read_config(folder)) and upgrade.warn_of_wrong_levels(out, stored):
            return
