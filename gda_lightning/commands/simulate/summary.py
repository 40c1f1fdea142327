"""The lines that end `gda simulate`."""

from pathlib import Path
from typing import Any

from gda_lightning.theory.results import caveat

MAX_ROWS = 24


def _table(results: dict[str, Any]) -> list[str]:
    rows = [row for row in results["rows"] if row["panel"] in ("gamma", "grid")]
    lines = [f"{'d':>5} {'m_S':>7} {'gamma':>7} {'|gap| (estimate)':>18} {'risk':>9}  prediction"]
    lines += [
        f"{row['d']:>5} {row['m_S']:>7} {row['gamma']:>7g} {row['gap']:>9.4f} ± {row['se']:.4f} "
        f"{row['risk']:>9.4f}  {row['prediction']:.3g} "
        f"{caveat(row['prediction_label'], row['prediction_vacuous'])}"
        for row in rows[:MAX_ROWS]
    ]
    return lines


def summary(results: dict[str, Any], folder: Path) -> list[str]:
    return [*_table(results), f"Finished {len(results['rows'])} points: {folder}"]
