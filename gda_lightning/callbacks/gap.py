"""The measured generalization gap, logged with a limit on it and with Theorem 3.1."""

import math
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

import numpy as np
from pytorch_lightning import LightningModule, Trainer

from gda_lightning import theory
from gda_lightning.callbacks.error_rates import ErrorRate, evaluating, mistakes, mixed_data
from gda_lightning.callbacks.limits import limits
from gda_lightning.data.images import ImageSet
from gda_lightning.data.independence import held_out_evidence
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.bases import Callback
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError
from gda_lightning.theory.held_out import share_of_delta
from gda_lightning.theory.results import WORST_CASE, Input, weakest

NO_SYNTHETIC_DATA = Input(0.0, "guarantee", "there is no synthetic data")
ENDLESS_STEPS = 2**40


def _as_input(given: Input | float | None) -> Input:
    return WORST_CASE if given is None else given if isinstance(given, Input) else Input(given)


def _heldout(data: GDADataModule) -> ImageSet:
    return data.validation if len(data.validation) else data.test


@lru_cache(4)  # Shuffling a million rows takes longer than a small network's evaluation.
def subsample_rows(count: int, most: int) -> np.ndarray:
    return lasting_permutation(count, 0, "gap subsample")[:most].copy()


def _stops_early(trainer: Trainer) -> bool:
    # The class is matched by name, since each of Lightning's two packages has its own.
    kinds = (kind for x in trainer.callbacks for kind in type(x).__mro__)  # type: ignore[attr-defined]
    return any(kind.__name__ == "EarlyStopping" for kind in kinds)


def thinning_steps(stride: int, evaluations: int, total: int) -> set[int]:
    """Return steps that give a curve wherever a run stops. Their spacing doubles as it goes on.

    >>> sorted(thinning_steps(stride=5, evaluations=4, total=100))
    [5, 10, 15, 20, 30, 40, 60, 80]
    """
    steps: set[int] = set()
    while True:
        steps |= set(range(stride, min(total, evaluations * stride + 1), stride))
        if evaluations * stride >= total:
            return steps
        stride *= 2


def _capacity(module: LightningModule, pixels: int) -> dict[str, Any] | None:
    weights = [weight.detach() for weight in module.parameters() if weight.ndim > 1]
    norms = [norm for weight in weights if 0 < (norm := weight.float().norm().item()) < math.inf]
    if not norms:
        return None
    return {**asdict(theory.network_capacity(norms, pixels)), "label": "estimate"}


def _metrics(record: dict[str, Any]) -> dict[str, float]:
    """Return an evaluation's numbers. Loggers take no text, so a bound's label is in its key."""
    gap, bound, explicit = record["gap"], record["bound"], record["bound"]["with_constants"]
    values = {f"gap/{key}": gap[key] for key in ("train", "heldout", "gap", "se", "real")}
    values |= {f"gap/{key}": gap[key] for key in ("divergence", "mixed")}
    for name, measured in record["errors"].items():
        values |= {f"{name}/error": measured["error"], f"{name}/se": measured["se"]}
    values |= {f"bound/{key}": value for key, value in bound["terms"].items()}
    values |= {f"bound/{key}": bound[key] for key in ("total", "vacuous")}
    values[f"bound/is_{bound['label']}"] = 1
    values[f"bound_with_constants/{explicit['label']}"] = explicit["total"]
    values["bound_with_constants/vacuous"] = explicit["vacuous"]
    limit, balanced = record["gap_limit"], record["balanced_error_limit"]
    values |= {f"gap_limit/{key}": limit[key] for key in ("value", "confidence")}
    values["gap_limit/is_guarantee"] = limit["label"] == "guarantee"
    values[f"heldout_real/balanced_error_{balanced['label']}"] = balanced["total"]
    if error := record["error_limit"]:
        values[f"heldout_real/error_{error['label']}"] = error["total"]
    if capacity := record["capacity"]:
        values |= {f"capacity/{key}_estimate": capacity[key] for key in ("log_M", "log_rho")}
    return {key: float(value) for key, value in values.items() if value is not None}


class GapMonitor(Callback):
    """Measures the 0-1 gap at fixed weights, splits it, limits it, and adds Theorem 3.1.

    The module must map a batch of images to logits, which may be in a dict, a tuple or a
    transformers output. The held-out real images are the data's validation set, or without one
    its test set. `history` keeps every evaluation.

    Args:
        evaluations: How many, spread evenly over the run. The last is at its end. Under
            `EarlyStopping` there is one after each of the first so many epochs, and then fewer.
        samples: Larger sets are measured on a fixed subsample of this size. The last
            evaluation takes all the held-out real images.
        beta, tv, tau: Theorem 3.1's inputs. A float counts as an estimate, a `theory.Input`
            carries its own label, and None is the proven worst case, 1.
        untouched_heldout: Whether no generator, pretrained network or choice of yours depends on
            the held-out images. Only then can the limits be guarantees.
        evidence: All that is known against the held-out images. It replaces `untouched_heldout`
            and the monitor's own search for duplicates and shared groups.
        data: Needed only if the Trainer was not given the `GDADataModule` itself.
    """

    def __init__(
        self,
        evaluations: int = 10,
        samples: int = 2000,
        *,
        beta: Input | float | None = None,
        tv: Input | float | None = None,
        tau: Input | float | None = None,
        delta: float = 0.05,
        untouched_heldout: bool = False,
        evidence: theory.Evidence | None = None,
        data: GDADataModule | None = None,
    ) -> None:
        if evaluations < 1 or samples < 1:
            raise InputError("evaluations and samples must be 1 or more.")
        self.evaluations, self.samples, self.delta = evaluations, samples, delta
        self.inputs = {"beta": _as_input(beta), "tv": _as_input(tv), "tau": _as_input(tau)}
        self.untouched_heldout, self.evidence, self.data = untouched_heldout, evidence, data
        self._planned: int | None = None
        self._evidence: theory.Evidence | None = None
        self._validation_chooses = False
        self.history: list[dict[str, Any]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = mixed_data(trainer, self.data)
        if not len(data.validation) and not len(data.test):
            raise InputError("the gap needs held-out images: give the data `validation` or `test`.")
        self._bound(data)  # A bad input should stop the run now, not at the first evaluation.
        # The last evaluation is left to `on_train_end`, which also sees a run that stops early.
        self._due, self._evidence = self._earlier_steps(trainer), None
        self._planned = len(self._due) + 1
        self._validation_chooses = _stops_early(trainer) and bool(len(data.validation))

    def _earlier_steps(self, trainer: Trainer) -> set[int]:
        planned = trainer.estimated_stepping_batches
        total = int(planned) if 0 <= planned < math.inf else ENDLESS_STEPS
        count = min(self.evaluations, total)
        if count > 1 and (total == ENDLESS_STEPS or _stops_early(trainer)):
            epoch = trainer.num_training_batches / trainer.accumulate_grad_batches
            return thinning_steps(math.ceil(min(epoch, total / count)), count, total)
        return {total * index // count for index in range(1, count)}

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if trainer.global_step in self._due:
            self._record(trainer, pl_module, last=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.measure(trainer, pl_module)

    def measure(self, trainer: Trainer, module: LightningModule) -> None:
        """Record the last evaluation, which takes all the held-out real images."""
        self._planned = self._planned or len(self.history) + 1
        self._record(trainer, module, last=True)

    def _record(self, trainer: Trainer, module: LightningModule, last: bool) -> None:
        if self.history and self.history[-1]["step"] == trainer.global_step:
            return
        self.history.append(record := self.evaluate(trainer, module, whole_heldout=last))
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.log_metrics(_metrics(record), step=record["step"])

    def _bound(self, data: GDADataModule) -> dict[str, Any]:
        inputs = dict(self.inputs)
        if not data.m_G:
            inputs["tv"] = inputs["tau"] = NO_SYNTHETIC_DATA
        arguments: dict[str, Any] = {name: given.value for name, given in inputs.items()}
        arguments |= {"delta": self.delta, "inputs": weakest(*(x.label for x in inputs.values()))}
        explicit = theory.gda_bound_with_constants(data.m_S, data.m_G, **arguments)
        return {
            **theory.gda_bound(data.m_S, data.m_G, **arguments).as_dict(),
            "delta": self.delta,
            "inputs": {name: asdict(given) for name, given in inputs.items()},
            "with_constants": explicit.as_dict(),
        }

    def _limits(
        self,
        data: GDADataModule,
        wrong: np.ndarray,
        heldout: ImageSet,
        found: dict[str, ErrorRate],
        last: bool,
    ) -> dict[str, Any]:
        if (evidence := self._evidence or self.evidence) is None:
            seen = held_out_evidence(data.real, _heldout(data), near=True)
            evidence = self._evidence = replace(seen, vouched=self.untouched_heldout)
        if self._validation_chooses:
            evidence = replace(evidence, chose_model=True)
        training = {name: x for name, x in found.items() if name.startswith("train")}
        delta = share_of_delta(self.delta, self._planned or self.evaluations, last)
        said = limits(wrong, heldout, data.real, training, evidence, delta, 1 - self.delta)
        if evidence.seen_by_generator or not evidence.vouched:
            said["error_limit"] = (
                None  # Its readers may take it for a guarantee, whatever its label.
            )
        return said

    def _subsample(self, images: ImageSet) -> ImageSet:
        if len(images) <= self.samples:
            return images
        return images.subset(subsample_rows(len(images), self.samples))

    def evaluate(
        self, trainer: Trainer, module: LightningModule, whole_heldout: bool = True
    ) -> dict[str, Any]:
        """Measure once, and return plain values. Every rank must call it, and gets the same."""
        data = mixed_data(trainer, self.data)
        sets = {
            "train_real": data.real,
            "train_synthetic": data.synthetic,
            "heldout_real": _heldout(data),
            "heldout_synthetic": data.heldout_synthetic if data.m_G else data.synthetic,
        }
        found, measured = {}, {}
        with evaluating(trainer, module, as_stored=whole_heldout):
            for name, images in sets.items():
                part = (
                    images if name == "heldout_real" and whole_heldout else self._subsample(images)
                )
                if len(part):
                    population = len(images) if name.startswith("train") else math.inf
                    wrong = mistakes(trainer, module, data, part)
                    found[name] = ErrorRate.of(wrong, part.groups, population)
                    measured[name] = wrong, part
        rates: dict[str, Any] = {name: found[name].rate if name in found else None for name in sets}
        share = data.m_G / (data.m_S + data.m_G)
        weights = {"heldout_real": 1, "train_real": 1 - share, "train_synthetic": share}
        return {
            "step": trainer.global_step,
            "errors": {name: {"error": x.rate, "se": x.se, "n": x.n} for name, x in found.items()},
            "gap": {
                **asdict(theory.decompose_gap(data.m_S, data.m_G, **rates)),
                "se": math.hypot(*(weights.get(name, 0) * x.se for name, x in found.items())),
                "real": rates["heldout_real"] - rates["train_real"],
            },
            "bound": self._bound(data),
            **self._limits(data, *measured["heldout_real"], found, last=whole_heldout),
            "capacity": _capacity(module, math.prod(data.real.shape)),
        }
