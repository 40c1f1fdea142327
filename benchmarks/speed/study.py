"""Release 0.1's default study of the digits, by that release and by this one."""

import json
from statistics import mean

from common import print_table

from speed.bench import Bench
from speed.running import now_and_released


def measure(bench: Bench) -> dict:
    command = "study data=digits out=study" + " study.seeds=2" * bench.quick
    runs, found = now_and_released(bench, command, "defaults_of=1"), {}
    for name, ran in zip(("Now", "Release 0.1"), runs, strict=True):
        cells = json.loads((ran.folder / "study" / "results.json").read_text())["cells"]
        accuracy = mean(cell["test_accuracy"] for cell in cells)
        found[name] = {"cells": len(cells), "seconds": ran.seconds, "accuracy": accuracy}
    ratio = runs[1].seconds / runs[0].seconds
    print_table(
        ["`gda study data=digits`", "Cells", "Seconds", "Mean test accuracy"],
        [[x, y["cells"], f"{y['seconds']:.0f}", f"{y['accuracy']:.1%}"] for x, y in found.items()],
    )
    print(f"\nRatio: {ratio:.2f}x")
    return {"study": found | {"ratio": ratio}}
