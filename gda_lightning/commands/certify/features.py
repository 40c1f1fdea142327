"""The frozen network and its features, for the certificates of a linear head."""

from typing import cast

import numpy as np

from gda_lightning.classifier.frozen.network import FrozenNetwork
from gda_lightning.commands.train.recipe import build_classifier
from gda_lightning.commands.train.run import Run
from gda_lightning.data.images import ImageSet


def frozen_network(run: Run) -> FrozenNetwork:
    """Build it once to find mistakes early, and again when the run has its precision."""
    return cast(FrozenNetwork, build_classifier(run.settings, run.data).network)


def features_of(run: Run, network: FrozenNetwork, *sets: ImageSet) -> list[np.ndarray]:
    """All ranks share the work, and rank 0 alone gets the features."""
    with run.timed("features"):
        network.to(run.ranks.device).attach_cache(run.settings.cache / "features")
        for images in sets:
            network.fill_cache(images, run.ranks.rank, run.ranks.world_size)
        run.ranks.barrier()
        return [network.features(images).numpy() for images in sets if run.ranks.leads]
