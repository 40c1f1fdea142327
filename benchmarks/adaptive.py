"""What the adaptive search loses against the full grid, in test accuracy and in steps."""

import sys

import numpy as np
from common import print_table, right_on_test, start

import gda_lightning
from gda_lightning.commands.study.intervals import PairedGain
from gda_lightning.report.words import interval, points

DEFAULTS = [
    *("data=digits", "augment=none", "steps=200", "study.generators=[gaussian,edm]"),
    *("study.mG=[30,100,300,1000,3000]", "study.protocol=grid"),
]


def right_with_choice(results: dict) -> np.ndarray:
    """(seeds, images), for the recommended arm."""
    chosen, rows = results["recommendation"], []
    for cell in results["cells"]:
        if (cell["generator"], cell["m_G"]) == (chosen["generator"], chosen["m_G"]):
            rows.append(right_on_test(f"{results['out']}/{cell['run']}"))
    return np.array(rows)


if __name__ == "__main__":
    folder = start("adaptive")
    # One folder, so that the cells which both need run once.
    settings = [*DEFAULTS, *sys.argv[1:], f"cache={folder}", f"out={folder / 'study'}"]
    studies = {x: gda_lightning.study(*settings, f"study.search={x}") for x in ("full", "adaptive")}
    print_table(
        ["Search", "Steps", "Verdict", "Choice", "Test accuracy"],
        [
            [
                name,
                f"{results['cost']['steps']:,}",
                results["verdict"],
                "{m_G:,} from {generator}".format(**results["recommendation"]),
                f"{results['recommendation']['test_accuracy']:.1%}",
            ]
            for name, results in studies.items()
        ],
    )
    full, adaptive = map(right_with_choice, studies.values())
    regret = vars(PairedGain.of(full - adaptive).interval(0.025))
    print(f"\nRegret: {points(regret['gain'])} points (95% interval {interval(regret)})")
