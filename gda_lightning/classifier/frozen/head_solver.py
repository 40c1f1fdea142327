"""The LightningModule of a frozen network, whose head is solved and not descended to."""

from dataclasses import dataclass

from gda_lightning.classifier.frozen.head import fit_head
from gda_lightning.classifier.frozen.network import FrozenNetwork
from gda_lightning.classifier.module import Classifier
from gda_lightning.classifier.recipe import Recipe
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.ranks import Ranks


@dataclass(frozen=True)
class SolvedHead:
    """The last two are cross-validated on the real training images, if that was possible."""

    penalty: float
    log_loss: float | None = None
    accuracy: float | None = None


class HeadSolver(Classifier):
    """`prepare` solves the head. One step at a rate of 0 then lets callbacks measure it."""

    network: FrozenNetwork

    def __init__(self, network: FrozenNetwork, recipe: Recipe, penalty: float | None) -> None:
        super().__init__(network, recipe.classes, lr=0, class_weights=recipe.class_weights)
        self.recipe, self.penalty = recipe, penalty

    def prepare(self, data: GDADataModule, ranks: Ranks) -> None:
        network, recipe = self.network.to(ranks.device), self.recipe
        network.micro_batch = ranks.settings.micro_batch
        if network.cache is None:
            network.attach_cache(recipe.cache / "features")
        for images in (
            data.real,
            data.synthetic,
            data.heldout_synthetic,
            data.validation,
            data.test,
        ):
            network.fill_cache(images, ranks.rank, ranks.world_size)
        ranks.barrier()
        head = None
        if ranks.leads:
            head = fit_head(
                network.features(data.real),
                data.real.labels,
                recipe.classes,
                synthetic=(network.features(data.synthetic), data.synthetic.labels),
                real_share=recipe.real_fraction,
                balanced=recipe.class_weights is not None,
                groups=data.real.groups,
                penalty=self.penalty,
                blocks=network.backbone.blocks,
                seed=recipe.seed,
            )
        head = ranks.share(head)
        assert head is not None
        network.set_head(head)
        scores = (head.validation.log_loss, head.validation.accuracy) if head.validation else ()
        self.solved = SolvedHead(head.penalty, *scores)
