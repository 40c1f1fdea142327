"""Compares ways to label and mix `vary`'s images, on validation images alone.

    python benchmarks/mixing.py labels KEYS...   # a teacher's soft labels, and fresh samples
    python benchmarks/mixing.py rare KEYS...     # topping up rare classes, against class weights

The keys choose the data and the recipe that all designs share.
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from common import describe_hardware, print_table, read_settings

import gda_lightning
from gda_lightning.classifier.module import MOMENTUM_SWING, Classifier, one_cycle
from gda_lightning.classifier.sgd import Sgd
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.hardware import cpu_has_bfloat16
from gda_lightning.generators import Task
from gda_lightning.generators.vary.generator import Vary
from gda_lightning.run.inputs import load_data
from gda_lightning.run.plan import learner_for, make_plan

SEEDS = (100, 101)
STEPS = 600
BATCH = 64
SHARED = f"steps={STEPS} batch_size={BATCH} augment=strong optim.weight_decay=0.005".split()
MIXED = ["real_fraction=0.35", "finish_on_real=0.3", "augment_synthetic=false"]
FRESH = STEPS * BATCH // 2  # This is more than the steps show, so that no image comes twice.
LABELLED = {  # Each has its m_G, and whether the first design's network teaches it.
    "Real only": (0, False),
    "Real only, with a teacher": (0, True),
    "1,500 variations": (1500, False),
    "Fresh variations": (FRESH, False),
    "Fresh variations, with a teacher": (FRESH, True),
}
VARIED = ["generator=vary", f"mG={FRESH}", *MIXED]
BALANCED = {
    "Real only, with class weights": ["mG=0", "balance=weights"],
    "Variations, with class weights": [*VARIED, "balance=weights"],
    "Variations that top up rare classes": [*VARIED, "balance=synthetic"],
}
TEACHER_WEIGHT = 0.5  # The teacher's probabilities make up this fraction of each target.


def fitted(learner: Sgd, data: Dataset, m_G: int, teacher: Classifier | None) -> Classifier:
    settings = learner.settings
    vary = Vary(Task(data.train.shape, tuple(data.class_counts.tolist())), mirror=True)
    vary.fit(data.train)
    pool = vary.start_from(data.train, (0.5, 1)).sample(m_G, settings.seed) if m_G else None
    optim = settings.optim
    student = learner.module(learner.build(data), learner.recipe(data, learner.mix(data)))
    sgd = torch.optim.SGD(student.parameters(), 0, optim.momentum, weight_decay=optim.weight_decay)
    for step, (images, labels) in enumerate(learner.mix(data, pool).train_dataloader()):
        lr_factor, height = one_cycle(step, STEPS, optim.warmup)
        momentum = optim.momentum + MOMENTUM_SWING * (1 - 2 * height)
        sgd.param_groups[0] |= {"lr": optim.lr * lr_factor, "momentum": momentum}
        targets = F.one_hot(labels, len(data.classes)).float()
        with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bfloat16()):
            if teacher:
                with torch.no_grad():
                    targets.lerp_(teacher(images).float().softmax(1), TEACHER_WEIGHT)
            loss = F.cross_entropy(student(images), targets)
        sgd.zero_grad()
        loss.backward()
        sgd.step()
    return student.eval()


def labels(keys: list[str], seed: int) -> dict[str, float]:
    settings = read_settings([*SHARED, *MIXED, *keys, f"seed={seed}"])
    data = load_data(settings)
    learner = learner_for(settings, make_plan(settings, data))
    networks, scores = [], {}
    for name, (m_G, is_taught) in LABELLED.items():
        networks.append(fitted(learner, data, m_G, networks[0] if is_taught else None))
        predictions, _ = learner.predict(networks[-1], data.validation, torch.device("cpu"))
        scores[name] = float(np.mean(predictions == data.validation.labels))
    return scores


def rare(keys: list[str], seed: int) -> dict[str, float]:
    shared = [*SHARED, *keys, "brief=true", "monitor.evaluations=1", "monitor.samples=100"]
    runs = {name: gda_lightning.train(*shared, *own, seed=seed) for name, own in BALANCED.items()}
    return {name: run["validation"]["balanced_accuracy"] for name, run in runs.items()}


if __name__ == "__main__":
    print(describe_hardware())
    found = [{"labels": labels, "rare": rare}[sys.argv[1]](sys.argv[2:], seed) for seed in SEEDS]
    scores = {name: 100 * np.array([x[name] for x in found]) for name in found[0]}
    print_table(
        ["Design", "Validation %"],
        [[name, f"{x.mean():.1f} ± {x.std(ddof=1):.1f}"] for name, x in scores.items()],
    )
