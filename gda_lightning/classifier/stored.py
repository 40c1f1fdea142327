"""model.safetensors: a classifier's weights, with all that is needed to rebuild its network."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.classifier.familiarity import Familiarity
from gda_lightning.classifier.trained import TrainedClassifier
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.store.files import FORMAT, atomic, check_format, read_json
from gda_lightning.store.results import RESULTS

log = logging.getLogger(__name__)
WEIGHTS = "model.safetensors"
FAMILIARITY = "familiarity.safetensors"  # It lies beside the weights.


def save_classifier(
    network: nn.Module,
    model: ModelSettings,
    data: Dataset,
    file: Path,
    temperature: float | None = None,
    decision_weights: tuple[float, ...] | None = None,
    operating: tuple[int, float] | None = None,
    familiarity: Familiarity | None = None,
) -> None:
    if familiarity:
        with atomic(file.with_name(FAMILIARITY)) as temporary:
            save_file(familiarity.state_dict(), temporary, {"format": str(FORMAT)})
    header = {
        "format": FORMAT,
        "model": model.as_plain(),
        "shape": data.train.shape,
        "classes": data.classes,
        "network": model.describe(network),
        "preparation": data.preparation.to_json(),
        "temperature": temperature,
        "decision_weights": decision_weights,
        "operating": operating,
        "has_familiarity": familiarity is not None,
    }
    weights = {key: x.cpu().contiguous().clone() for key, x in network.state_dict().items()}
    with atomic(file) as temporary:
        save_file(weights, temporary, {"gda_classifier": json.dumps(header)})


def weights_file(run: Path) -> Path:
    if run.is_file():
        return run
    if not (run / RESULTS).is_file():
        raise InputError(f"{run} is not the folder of a finished run: it has no results.json.")
    if recommended := read_json(run / RESULTS).get("recommendation"):
        run = run / recommended["run"]
    if not (run / WEIGHTS).is_file():
        raise InputError(f"{run} holds no classifier. Give a run of train, or a study's trial.")
    return run / WEIGHTS


def _stored_model(values: dict[str, Any], file: Path) -> ModelSettings:
    if not (target := values.get("_target_")):
        return ModelSettings.chosen_by(values).from_values(values, "model.")
    module, _, name = target.replace(":", ".").rpartition(".")
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if not (isinstance(kind, type) and issubclass(kind, ModelSettings)):
        raise InputError(
            f"{file} holds a model of your own, {target}. Opening a file never imports code, so "
            f"import {module} first, or give the --config-dir that has its YAML file."
        )
    return kind.from_values(values, "model.")


def _stored_familiarity(file: Path) -> Familiarity | None:
    if not file.is_file():
        log.warning("%s is missing, so no image can be flagged as unfamiliar.", file)
        return None
    return Familiarity(**load_file(file))


def load_classifier(run: str | os.PathLike[str], device: str = "cpu") -> TrainedClassifier:
    file = weights_file(Path(run))
    try:
        with safe_open(file, "pt") as opened:
            header = json.loads((opened.metadata() or {})["gda_classifier"])
        check_format(header["format"], file)
        classes, shape = header["classes"], tuple(header["shape"])
        stored = header.get("preparation")
        preparation = Preparation.from_json(stored) if stored else Preparation(shape, "crop")
        with torch.random.fork_rng(devices=[]):
            network = _stored_model(header["model"], file).rebuild(
                shape, len(classes), header.get("network")
            )
        network.load_state_dict(load_file(file))
        familiarity = None
        if header.get("has_familiarity"):
            familiarity = _stored_familiarity(file.with_name(FAMILIARITY))
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{file} is not a classifier, or is damaged: {error}.") from error
    return TrainedClassifier(
        network.eval().to(device),
        classes,
        preparation,
        header.get("temperature"),
        decision_weights=tuple(header.get("decision_weights") or ()) or None,
        operating=tuple(header.get("operating") or ()) or None,
        familiarity=familiarity and familiarity.to(device),
    )
