"""Measures speed and memory against baselines in the same run. It needs no network."""

import argparse
import importlib
import shutil
from pathlib import Path

from common import describe_hardware, start

from gda_lightning.engine.hardware import cuda_device_count
from gda_lightning.engine.process import tune_own_process
from gda_lightning.store.results import write_results

ON_A_GPU = ("comparisons", "training")
ON_A_CPU = ("features", "strong")  # These use the CPU even if there is a GPU.
PARTS = (*ON_A_GPU, *ON_A_CPU, "footprint")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="fewer rounds, and one part by default"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="run only these parts")
    parser.add_argument(
        "--one-core", action="store_true", help="count one core's CPU time, for a busy machine"
    )
    options = parser.parse_args()
    device = "cuda" if cuda_device_count() and not options.one_core else "cpu"
    parts = options.only or (PARTS[:1] if options.quick else PARTS if device == "cpu" else ON_A_GPU)

    from speed.bench import Bench, count_one_cores_time, quietly

    if options.one_core:
        count_one_cores_time()
    tune_own_process()  # `gda` does this too, and the baselines gain from it as well.
    scratch = start("speed").resolve()
    found = {"hardware": describe_hardware(), "device": device, "quick": options.quick}
    try:
        for name in parts:
            (scratch / name).mkdir()
            bench = Bench(scratch / name, "cpu" if name in ON_A_CPU else device, options.quick)
            with quietly():
                found |= importlib.import_module(f"speed.{name}").measure(bench)
            shutil.rmtree(bench.folder)
            if options.json:
                write_results(options.json, found)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
