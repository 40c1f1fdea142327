"""What a run tells a model about how to train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Recipe:
    """The first fields are the arguments of `Classifier`."""

    classes: int
    lr: float
    momentum: float
    weight_decay: float
    warmup: float
    cycles: int
    hold: int
    compile_for: int | None
    class_weights: np.ndarray | None
    real_fraction: float | None
    seed: int
    cache: Path

    def for_sgd(self) -> dict[str, Any]:
        return {x: y for x, y in vars(self).items() if x not in ("real_fraction", "seed", "cache")}
