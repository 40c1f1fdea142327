"""Measures what prompts, strength and LoRA do in generator=diffusers.

python benchmarks/run.py pipelines latent
python benchmarks/run.py pipelines pixels FOLDER_OF_CIFAR10_CLASSES
"""

import sys
from pathlib import Path

import numpy as np
import torch
from common import print_table, start
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import gda_lightning
from gda_lightning.classifier.timm.network import TimmNetwork
from gda_lightning.commands.table import COMMANDS
from gda_lightning.data.images import to_float
from gda_lightning.engine.fitting import seeded
from gda_lightning.generators.diffusers.pixel import resize_to
from gda_lightning.report.pictures import class_grid
from gda_lightning.run.inputs import load_data, open_source

sys.path.append(str(Path(__file__).parent.parent))
from tests.tiny_pipelines import pretrained

KNOWN_DIGITS = 8  # The latent model is pretrained without the eights and nines.


def opened(keys):
    settings = COMMANDS["sample"].read({"generator": "diffusers", **keys}, None)
    return open_source(settings, load_data(settings))


def floats(images):
    return to_float(images.gather(slice(None)))


def variations(keys, strengths, count, judge, picture, among=slice(None)):
    """Print how far each strength moves from the start images, and draw the variations."""
    rows, sets = [], {}
    for strength in strengths:
        source = opened(keys | {"generator.strength": strength})
        with torch.autocast("cpu", torch.bfloat16, enabled=keys.get("data") != "digits"):
            samples = sets[f"strength {strength}"] = source.origin.sample(count)
        starts = source.real.train.subset(source.origin.source_rows(0, count))
        kept = np.isin(samples.labels, np.arange(10)[among])
        distance = 127.5 * (floats(samples) - floats(starts))[kept].square().mean().sqrt()
        rows.append([strength, f"{distance:.0f}", f"{judge(samples)[kept].mean():.0%}"])
    class_grid(sets, source.real.classes).save(picture)
    print_table(["Strength", "RMS distance, grey levels", "Judged to be of its class"], rows)


def latent():
    """Train a small Stable Diffusion on digits. An SVM, fitted on test images, judges it."""
    folder = start("pipelines")
    settings = COMMANDS["sample"].read({"data": "digits", "mS": 900}, None)
    data = load_data(settings)
    known = data.train.subset(np.flatnonzero(data.train.labels < KNOWN_DIGITS))
    prompts = [f"a {digit}" for digit in range(KNOWN_DIGITS)]
    images, labels = resize_to(floats(known), (8, 8, 3)), torch.tensor(known.labels)
    pretrained(images, labels, prompts, 300, 2000, 32, lr=3e-3).save_pretrained(folder / "model")
    svm = SVC().fit(floats(data.test).flatten(1), data.test.labels)

    def judge(samples):
        return svm.predict(floats(samples).flatten(1)) == samples.labels

    keys = {"data": "digits", "mS": 100, "cache": folder / "cache"}
    keys |= {"generator.source": str(folder / "model"), "generator.prompt": "a {class}"}
    keys |= {"generator.sampling.steps": 20, "generator.guidance": 2}
    lora = {"generator.lora.steps": 400, "generator.lora.lr": 5e-3, "generator.lora.batch_size": 32}
    gda_lightning.sample(generator="diffusers", **keys, **lora, mG=10, out=folder / "lora")
    weights = {"generator.lora.weights": folder / "lora" / "generator.safetensors"}
    new = data.test.subset(np.tile(np.flatnonzero(data.test.labels >= KNOWN_DIGITS), 8))
    rows, sets = [], {}
    for name, more in {"pretrained": {}, "with LoRA": weights}.items():
        generator = opened(keys | more | {"generator.lora.steps": 1}).origin
        samples = sets[name] = generator.sample(500)
        right, is_new = judge(samples), samples.labels >= KNOWN_DIGITS
        with torch.no_grad(), seeded(0):
            loss = generator.loss(floats(new), torch.tensor(new.labels))
        accuracies = [f"{right[x].mean():.0%}" for x in (~is_new, is_new)]
        rows.append([name, *accuracies, f"{loss:.3f}"])
    class_grid(sets, data.classes).save(folder / "prompts.png")
    print_table(["Model", "Digits 0 to 7", "Digits 8 and 9", "Loss on held-out 8 and 9"], rows)
    strengths = (0, 0.1, 0.3, 0.5, 1)
    variations(keys, strengths, 200, judge, folder / "strength.png", slice(KNOWN_DIGITS))


def pixels(path):
    """Run SDEdit with google/ddpm-cifar10-32. A head on ResNet18, fitted on test images, judges."""
    folder = start("pipelines")
    keys = {"data": "files", "data.path": path, "data.size": 32, "mS": 80}
    keys["generator.sampling.steps"] = 20
    backbone = TimmNetwork("resnet18.a1_in1k", 0, True, 96).eval()

    @torch.no_grad()
    def features(images):
        return torch.cat([backbone(batch) for batch in floats(images).split(32)])

    test = opened(keys).real.test
    test = test.subset(np.random.default_rng(0).permutation(len(test))[:1500])
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500))
    head.fit(features(test), test.labels)

    def judge(samples):
        return head.predict(features(samples)) == samples.labels

    variations(keys, (0, 0.1, 0.2, 0.3, 0.5), 80, judge, folder / "strength.png")


if __name__ == "__main__":
    {"latent": latent, "pixels": pixels}[sys.argv[1]](*sys.argv[2:])
