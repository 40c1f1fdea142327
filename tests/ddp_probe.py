"""Started once per rank by test_ddp.py: measures at fixed weights, then takes steps."""

import copy
from pathlib import Path

import torch
from torch import nn

from gda_lightning.callbacks import GapMonitor
from gda_lightning.classifier import Classifier
from gda_lightning.datamodules import CropFlip, GDADataModule
from gda_lightning.engine.fitting import Session, seeded
from gda_lightning.engine.ranks import Ranks
from tests.helpers import ValueReads, random_images


def probe(job):
    ranks, folder = Ranks(job["trainer"]), Path(job["folder"])
    data = GDADataModule(
        random_images(33),
        random_images(150, seed=1),
        m_G=101,
        validation=random_images(301, seed=2),
        test=random_images(597, seed=3),
        batch_size=32,
        augment=CropFlip(1),
        steps=1,
    )
    found = {}
    for name, lr in (("fixed", 0), ("stepped", 0.5)):
        with seeded(0):
            network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
        classifier, monitor = Classifier(network, 10, lr), GapMonitor(evaluations=1)
        Session(ranks, folder).fit(classifier, data, name, callbacks=[monitor])
        (tested,) = ranks.trainer().test(classifier, datamodule=data, verbose=False)
        found[name] = {"weights": network.cpu().state_dict(), "logged": [monitor.history, tested]}
    for name, most in (("whole", None), ("in parts", 5)):
        with seeded(0):
            network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
        classifier = Classifier(network, 10, 0.5)
        classifier.micro_batch = most
        three = GDADataModule(data.real, batch_size=32, steps=3)
        Session(ranks, folder).fit(classifier, three, name, for_generator=False)
        found[name] = copy.deepcopy(network.state_dict())
    longer, classifier = GDADataModule(data.real, batch_size=4, steps=5), Classifier(network, 10)
    with ValueReads(classifier) as reads:
        Session(ranks, folder).fit(classifier, longer, "longer", for_generator=False)
    found["steps that read"] = sorted(reads.steps)
    torch.save(found, folder / f"rank{ranks.rank}.pt")
    ranks.leave()
