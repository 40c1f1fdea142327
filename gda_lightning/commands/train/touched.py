"""Which synthetic images a run will look at, when its budget shows few of the m_G."""

import numpy as np

from gda_lightning.callbacks.gap import subsample_rows
from gda_lightning.commands.train.config import RunSettings
from gda_lightning.commands.train.recipe import mixing_plan
from gda_lightning.generators import Task
from gda_lightning.pools.quality import measured_rows
from gda_lightning.report.pictures import MOST_ROWS, USUAL_COLUMNS

MOST_SHARE = 0.5  # Above it, the whole pool is sampled, because other runs can use that too.


def touched_rows(settings: RunSettings, m_S: int, task: Task, spare: int) -> np.ndarray | None:
    """In ascending order, with the spare ones after the m_G. None if all should be sampled."""
    m_G = settings.mG
    # These look at every image, or train in further orders.
    if settings.model.is_solved_at_once or settings.monitor.declare or settings.stability.swaps:
        return None
    plan, steps = mixing_plan(settings, m_S, m_G), settings.total_steps(m_S, m_G)
    if plan.shown(steps)[1] > MOST_SHARE * m_G:
        return None
    labels = task.labels(0, m_G)
    parts = [
        plan.synthetic_rows(steps),
        subsample_rows(m_G, settings.monitor.samples),
        measured_rows(m_G, settings.quality.samples),
        *(np.flatnonzero(labels == x)[:USUAL_COLUMNS] for x in range(MOST_ROWS)),
        np.arange(m_G, m_G + spare),
    ]
    rows = np.unique(np.concatenate(parts))
    return rows if len(rows) <= MOST_SHARE * (m_G + spare) else None
