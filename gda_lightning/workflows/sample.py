"""`gda sample`: a pool, pictures of it, and its quality."""

import shutil
from typing import Any

from gda_lightning.datamodules.pool import write_pool
from gda_lightning.files.storage import atomic
from gda_lightning.quality.pictures import class_grid
from gda_lightning.workflows.run import Run
from gda_lightning.workflows.sources import Source
from gda_lightning.workflows.synthesis import review, synthesise


def sample(run: Run, source: Source | None, results: dict[str, Any]) -> None:
    """Write the run's files, and fill in `results`."""
    assert source is not None
    data, synthetic = run.data, synthesise(run, source)
    results |= {**review(run, synthetic), "seconds": run.seconds}
    if not run.ranks.leads:
        return
    images = synthetic.images
    pixels = (chunk.numpy() for chunk in images.chunks())
    pool = run.out / "samples.npz"
    write_pool(pool, pixels, images.labels, images.shape, synthetic.provenance, data.classes)
    if synthetic.file:
        with atomic(run.out / "generator.safetensors") as temporary:
            shutil.copyfile(synthetic.file, temporary)
    run.save_picture("samples", class_grid({"real": data.train, "synthetic": images}, data.classes))
