"""A run's folder: named, claimed, resumed, and never overwritten by a different run."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from gda_lightning.errors import InputError
from gda_lightning.files.storage import FORMAT, atomic, check_format, digest
from gda_lightning.settings import Config
from gda_lightning.settings.overrides import flatten

RESULTS, ANSWERS = "results.json", "answers.npz"
# These change where things are kept or shown, or the speed, and no more than the rounding.
INCIDENTAL = ("out", "cache", "logger", "wandb", "checkpoint_every", "compile")
# A study may be widened in place. Its cells are named by their own settings.
OF_A_STUDY = ("study", "shared", "scaled", "generators", "models", "config_dir")
WRITTEN = (
    *(RESULTS, "metrics.csv", "checkpoints", "model.safetensors", "stability.json", "gap.png"),
    *("samples.png", "samples.npz", "neighbours.png", "generator.safetensors"),
    *("results.csv", "figure.png", ANSWERS, "report.html", "predictions.csv"),
    *("certificate.json", "posterior.safetensors", "posterior.npz", "real_only"),
)


def essentials(config: Config) -> dict[str, Any]:
    kept = {key: x for key, x in config.items() if key not in (*INCIDENTAL, *OF_A_STUDY)}
    for group in ("generators", "models"):
        kept |= {f"{group}.{name}": given for name, given in config.get(group, {}).items() if given}
    return dict(flatten(kept))


def default_folder(verb: str, config: Config) -> Path:
    words = [] if verb == "train" else [verb]
    if verb == "study":
        words += [config["data"]["name"]]
    elif config.get("route") == "sensitivity":
        words += ["sensitivity"]
    elif verb != "simulate":
        words += [config["data"]["name"], config["generator"]["name"]]
        words += [f"{key}{config[key]}" for key in ("mS", "mG") if config[key] is not None]
    words += [f"seed{config['seed']}", digest(verb, essentials(config))[:6]]
    return Path("runs", re.sub(r"[^\w.-]", "_", "-".join(words))).absolute()


def _check_same_run(file: Path, wanted: Config) -> None:
    try:
        stored = yaml.safe_load(file.read_text(encoding="utf-8"))
    except (yaml.YAMLError, UnicodeDecodeError):
        stored = None
    if not isinstance(stored, dict) or not {"format", "command"} <= stored.keys():
        raise InputError(f"{file} was not written by a run. Choose another out=.")
    check_format(stored["format"], file)
    old, new = essentials(stored), essentials(wanted)
    changed = [key for key in new if key in old and old[key] != new[key]]
    # Only the trainer's keys are open-ended. Any other new key came with a later release.
    changed += [key for key in sorted(old.keys() ^ new.keys()) if key.startswith("trainer.")]
    settings = [key for key in changed if not key.startswith("inputs.")]
    if settings:
        listed = "; ".join(f"{key} was {old.get(key)}, is {new.get(key)}" for key in settings[:4])
        raise InputError(f"{file.parent} holds a different run: {listed}. Choose another out=.")
    if changed:
        what = " and ".join(key.removeprefix("inputs.") for key in changed)
        raise InputError(f"the {what} changed since the run in {file.parent}. Choose another out=.")


@contextmanager
def claimed(verb: str, config: Config, inputs: Mapping[str, str] | None = None) -> Iterator[bool]:
    """Hold `out` for this run, and yield whether it is already finished.

    `inputs` are digests of what the settings only point to, such as the data.
    """
    out = Path(config["out"])
    wanted = {"format": FORMAT, "command": verb, **config, "inputs": dict(inputs or {})}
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
            _check_same_run(file, wanted)
        elif taken := [name for name in WRITTEN if (out / name).exists()]:
            raise InputError(f"{out} already holds {taken[0]}. Choose another out=.")
        if not file.exists() or verb == "study":
            with atomic(file) as temporary:
                text = yaml.safe_dump(wanted, sort_keys=False, allow_unicode=True)
                temporary.write_text(text, encoding="utf-8")
        yield (out / RESULTS).exists()
    finally:
        lock.release()
