"""`gda sample`: a pool, pictures of it, and its quality."""

import shutil
from dataclasses import dataclass, field, replace
from typing import Any

from gda_lightning.commands.sample.class_folders import write_class_folders
from gda_lightning.commands.sample.config import SampleSettings
from gda_lightning.engine.ranks import Ranks
from gda_lightning.pools.features import Features
from gda_lightning.pools.pool import write_pool
from gda_lightning.report.pictures import class_grid
from gda_lightning.run.inputs import load_data
from gda_lightning.run.review import Review, review
from gda_lightning.run.run import Run, RunFacts
from gda_lightning.run.synthesis import checked_source, synthesise, wanted_classes
from gda_lightning.store.files import atomic
from gda_lightning.store.results import INLINE
from gda_lightning.store.run_folder import CLASS_FOLDERS


@dataclass(frozen=True)
class SampleResults:
    facts: RunFacts = field(metadata=INLINE)
    review: Review = field(metadata=INLINE)


def _sample(run: Run, settings: SampleSettings, features: Features) -> SampleResults:
    assert run.source is not None
    data, synthetic = run.source.real, synthesise(run, run.source)
    reviewed, images = review(run, synthetic, features), synthetic.images
    if run.ranks.leads:
        pool, pixels = run.out / "samples.npz", (chunk.numpy() for chunk in images.chunks())
        about = synthetic.provenance, data.classes, images.sources
        write_pool(pool, pixels, images.labels, images.shape, *about)
        if settings.files:
            write_class_folders(images, data.classes, run.out / CLASS_FOLDERS, settings.files)
        if synthetic.file:
            with atomic(run.out / "generator.safetensors") as temporary:
                shutil.copyfile(synthetic.file, temporary)
        sets = {"real": data.train, "synthetic": images}
        run.save_picture("samples", class_grid(sets, data.classes))
    return SampleResults(replace(run.facts(), m_G=len(images)), reviewed)


def sample(settings: SampleSettings, ranks: Ranks) -> dict[str, Any]:
    with ranks.leader_first():
        data = load_data(settings)
        wanted_classes(settings, data)  # This refuses a wrong name before anything is fitted.
        source = checked_source(settings, data)
        features = Features.for_images(data.train.shape, settings.quality.features, ranks.device)
    run = Run.planned(settings, data, source, ranks)
    return run.unless_finished(lambda: _sample(run, settings, features))
