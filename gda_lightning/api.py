"""Each command as a Python function. Importing this module imports neither torch nor Hydra."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gda_lightning.classifier.trained import TrainedClassifier

log = logging.getLogger(__name__)
Folder = str | os.PathLike[str] | None

DEFAULT_DATA_NOTES = {
    "digits": "Data: digits, as no CUDA GPU was found. data=cifar10 runs the paper's recipe.",
    "cifar10": "Data: cifar10 with the paper's recipe, as a GPU was found. data=digits is quick.",
}


def settings_for(verb: str, given: Mapping[str, Any], config_dir: Folder = None) -> dict[str, Any]:
    from gda_lightning.settings.certify import certify_settings
    from gda_lightning.settings.checks import check
    from gda_lightning.settings.compose import compose
    from gda_lightning.settings.scaling import scaled_keys
    from gda_lightning.settings.study import study_settings

    folder = Path(config_dir) if config_dir else None
    if verb == "certify":
        return certify_settings(given, folder)
    if verb == "study":
        return study_settings(given, folder)
    config = check(verb, compose(verb, given, folder))
    if "data" in config and (scaled := scaled_keys(config, given)):
        return check(verb, compose(verb, given, folder, scaled))
    return config


def run(verb: str, given: Mapping[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    from gda_lightning.system.console import show_messages
    from gda_lightning.workflows.execute import execute

    show_messages()
    if "data" in config and config.get("certify", {}).get("task") != "toy":
        name = config["data"]["name"]
        chosen = given.keys() & {"data", "experiment"} or name not in DEFAULT_DATA_NOTES
        log.info("%s", f"Data: {name}." if chosen else DEFAULT_DATA_NOTES[name])
    return execute(verb, config)


def _call(
    verb: str, overrides: tuple[str, ...], config_dir: Folder, keys: dict[str, Any]
) -> dict[str, Any]:
    from gda_lightning.settings.overrides import parse

    given = parse(overrides, keys)
    config = settings_for(verb, given, config_dir)
    return {**run(verb, given, config), "out": config["out"]}


def train(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Fit or fetch a generator, sample, and train a classifier on real plus synthetic images.

    Settings are `key=value` strings, as on the command line, or keywords:
    `train("trainer.devices=2", data="digits", mG=3000, optim={"lr": 0.05})`.

    Returns:
        The contents of the run's results.json, and its folder as `out`.

    Raises:
        InputError: A setting or a file is wrong. Nothing has been trained.
        RunError: Valid work could not be finished, such as a download.
    """
    return _call("train", overrides, config_dir, keys)


def sample(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Write mG labelled images to `out`/samples.npz, and measure them. Called like `train`."""
    return _call("sample", overrides, config_dir, keys)


def simulate(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Run the binary Gaussian mixture study, by default Figure 1. Called like `train`."""
    return _call("simulate", overrides, config_dir, keys)


def study(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Compare generators and sizes with real-only training, and recommend. Called like `train`.

    If cells fail, it writes the results of the others and then raises `RunError`.
    """
    return _call("study", overrides, config_dir, keys)


def certify(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Give a PAC-Bayes guarantee on a randomised classifier's error. Called like `train`.

    A request that would make the guarantee false raises `InputError` with the reason.
    """
    return _call("certify", overrides, config_dir, keys)


def predict(*overrides: str, **keys: Any) -> dict[str, Any]:
    """Label the images at `input` with the classifier of `run`, into `out`/predictions.csv."""
    return _call("predict", overrides, None, keys)


def load_classifier(run: str | os.PathLike[str], device: str = "cpu") -> "TrainedClassifier":
    """A finished run's classifier, or the one that a study recommends, ready for use.

    It has `classes`, `network`, `predict(images)` and `probabilities(images)`.
    """
    from gda_lightning.classifier import trained

    return trained.load_classifier(run, device)
