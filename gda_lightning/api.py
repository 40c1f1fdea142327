"""Each command as a Python function. Importing this module imports neither torch nor Hydra."""

import os
from typing import TYPE_CHECKING, Any

from gda_lightning.commands.table import COMMANDS, Folder

if TYPE_CHECKING:
    from gda_lightning.classifier.trained import TrainedClassifier
    from gda_lightning.generators import Generator


def train(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Fit or fetch a generator, sample, and train a classifier on real plus synthetic images.

    Settings are `key=value` strings, as on the command line, or keywords:

    >>> results = train("data=digits", "generator=gaussian", steps=5, optim={"lr": 0.05})
    >>> results["m_G"], results["test"]["n"]
    (3000, 597)

    Returns:
        The contents of the run's results.json, and its folder as `out`.

    Raises:
        InputError: A setting or a file is wrong. Nothing has been trained.
        RunError: Valid work could not be finished, such as a download.
    """
    return COMMANDS["train"](overrides, config_dir, keys)


def sample(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Write mG labelled images to `out`/samples.npz, and measure them. Called like `train`."""
    return COMMANDS["sample"](overrides, config_dir, keys)


def simulate(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Run the binary Gaussian mixture study, by default Figure 1. Called like `train`.

    >>> [row["m_G"] for row in simulate(d=1, mS=40, gamma=[0, 10], trials=100)["rows"]]
    [0, 400]
    """
    return COMMANDS["simulate"](overrides, config_dir, keys)


def study(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Find the best classifier, and whether synthetic images improve it. Called like `train`.

    If trials fail, it writes the results of the others and then raises `RunError`.
    """
    return COMMANDS["study"](overrides, config_dir, keys)


def certify(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Bound a classifier's true error from its training images alone. Called like `train`.

    An unsound request raises `InputError`. `bound` has the label, and `evidence` its reasons.
    """
    return COMMANDS["certify"](overrides, config_dir, keys)


def predict(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Label the images at `input` with the classifier of `run`, into `out`/predictions.csv."""
    return COMMANDS["predict"](overrides, config_dir, keys)


def inspect(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Say what was read from the data, and draw `out`/classes.png. Called like `train`."""
    return COMMANDS["inspect"](overrides, config_dir, keys)


def export(*overrides: str, config_dir: Folder = None, **keys: Any) -> dict[str, Any]:
    """Write the classifier of `run` to `out`/model.onnx. It needs the `onnx` extra."""
    return COMMANDS["export"](overrides, config_dir, keys)


def load_classifier(run: str | os.PathLike[str], device: str = "cpu") -> "TrainedClassifier":
    """Load a finished run's classifier, or the one that a study recommends.

    It has `classes`, `network`, `predict(images)` and `probabilities(images)`.
    """
    from gda_lightning.classifier import stored as stored_classifier

    return stored_classifier.load_classifier(run, device)


def fit_generator(name: str, real: Any, seed: int = 0, **keys: Any) -> "Generator":
    """Fit a built-in generator in memory, on one device. It leaves no files.

    `real` is anything that `GDADataModule` takes, and `keys` are those under `generator.`:

    >>> import numpy as np
    >>> images, labels = np.random.randint(256, size=(20, 8, 8), dtype=np.uint8), [0, 1] * 10
    >>> fit_generator("edm", (images, labels), steps=2, width=16).sample(6).images.shape
    (6, 8, 8, 1)
    """
    from gda_lightning.run import in_memory

    return in_memory.fit_generator(name, real, seed, keys)
