"""What a run says of its images once it is trained: the doubtful labels and the unfamiliar ones."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from gda_lightning.classifier.familiarity import Familiarity, measured
from gda_lightning.data.images import ImageSet
from gda_lightning.pools.quality import measured_rows
from gda_lightning.run.run import Run
from gda_lightning.run.suspects import LabelCheck, ranked, training_suspects
from gda_lightning.store.files import write_csv

SUSPECTS = "suspects.csv"
POOL_SUSPECTS = "pool_suspects.csv"
MAX_TEST_IMAGES = 2000
LIKELY_WRONG = 0.9  # Another class is at least this probable.


@dataclass(frozen=True)
class Suspects:
    """A summary of suspects.csv.

    Attributes:
        features: The features on which a linear head judged the labels.
        balanced_accuracy: That head's, in cross-validation. A poor head makes a poor list.
        likely_wrong: The number of images for which it is nearly sure of another class.
    """

    features: str
    balanced_accuracy: float | None
    likely_wrong: int
    groups_that_disagree: int


@dataclass(frozen=True)
class PoolChecks:
    """Of `n` samples, the fractions that are unfamiliar and that look like another class."""

    n: int
    unfamiliar: float
    other_class: float


@dataclass(frozen=True)
class Checks:
    """`unfamiliar` is the fraction of the test images that are flagged. A brief run has none."""

    unfamiliar: float | None = None
    suspects: Suspects | None = None
    pool: PoolChecks | None = None


def check_images(
    run: Run,
    network: nn.Module,
    familiarity: Familiarity,
    labels: LabelCheck,
    synthetic: ImageSet | None,
) -> Checks:
    """Write the lists of suspects, and sum them up."""
    data = run.data

    def unfamiliarity(images: ImageSet) -> np.ndarray:
        return familiarity(*measured(network, images, run.ranks.device))[:, 0].numpy()

    rows = training_suspects(labels, data)
    write_csv(run.out / SUSPECTS, rows)
    suspects = Suspects(
        labels.features.name,
        labels.balanced_accuracy,
        likely_wrong=sum((row["likelier_probability"] or 0) >= LIKELY_WRONG for row in rows),
        groups_that_disagree=len({x["group"] for x in rows if x.get("group_labels_disagree")}),
    )
    pool = None
    if synthetic:
        chosen = np.sort(measured_rows(len(synthetic), run.settings.quality.samples))
        samples = synthetic.subset(chosen)
        if samples.names is None:
            samples = samples.named([f"sample[{row}]" for row in samples.stored_rows])
        scores = unfamiliarity(samples)
        columns = {"unfamiliarity": scores.astype(float).round(4), "unfamiliar": scores > 1}
        probabilities = labels.probabilities_of(samples)
        listed = {name: values.tolist() for name, values in columns.items()}
        write_csv(run.out / POOL_SUSPECTS, ranked(samples, probabilities, data.classes, **listed))
        other_class = probabilities.argmax(1) != samples.labels
        pool = PoolChecks(len(samples), float(np.mean(scores > 1)), float(other_class.mean()))
    test = data.test.subset(measured_rows(len(data.test), MAX_TEST_IMAGES))
    return Checks(float(np.mean(unfamiliarity(test) > 1)), suspects, pool)
