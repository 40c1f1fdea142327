"""Finds the synthetic images that a run will read, when its budget shows few of the m_G."""

import numpy as np

from gda_lightning.callbacks.gap import subsample_rows
from gda_lightning.generators import Task
from gda_lightning.pools.quality import measured_rows
from gda_lightning.report.pictures import DEFAULT_COLUMNS, MAX_ROWS, pictured_rows
from gda_lightning.run.run import Run

MAX_FRACTION = 0.5  # Above this the whole pool is sampled, because other runs can use it too.


def rows_to_sample(run: Run, task: Task, spare: int) -> np.ndarray | None:
    """Return the rows in ascending order, with the spare ones after the m_G, or None for all."""
    settings, m_G = run.settings, run.settings.mG
    if settings.stability.swaps:  # Those train in other orders too.
        return None
    trained = run.learner.synthetic_rows(len(run.data.train), m_G, at_most=MAX_FRACTION * m_G)
    if trained is None:
        return None
    pictured = pictured_rows(task.labels(0, m_G), MAX_ROWS, DEFAULT_COLUMNS)
    measured = [
        subsample_rows(m_G, settings.monitor.samples),
        measured_rows(m_G, settings.quality.samples),
        np.arange(m_G, m_G + spare),
    ]
    rows = np.unique(np.concatenate([trained, *pictured, *measured]))
    return rows if len(rows) <= MAX_FRACTION * (m_G + spare) else None
