"""Checks the GPU path in under 8 minutes, without a network, and writes one JSON file.

It needs Linux. Without a GPU it runs at a small size on a simulated device, and leaves the goals
unmeasured.
"""

import argparse
import os
import sys
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))  # It imports the tests too.
os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

from checks import compiling, components, gpu_tests, machine, recipe, resuming, speed_goals
from checks.parts import Check, run_together

from gda_lightning.store.results import write_results

TOTAL_SECONDS = 470
ACCURACY_CHECKS = {"resuming": resuming.run, "compiling": compiling.run}
# Each stage's parts run together, for at most that many seconds. Timings get the GPU alone.
STAGES = [
    (200, {"tests": gpu_tests.run, "components": components.run, **ACCURACY_CHECKS}),
    (220, {"speed": speed_goals.run}),
    (TOTAL_SECONDS, {"recipe": recipe.run}),
]


def main() -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("runs/gpu-check.json"), metavar="FILE")
    parser.add_argument(
        "--cifar10", type=Path, metavar="PATH", help="the CIFAR-10 archive or its class folders"
    )
    parser.add_argument(
        "--small", action="store_true", help="use the simulated device even if there is a GPU"
    )
    parser.add_argument("--only", nargs="+", choices=[x for _, parts in STAGES for x in parts])
    parser.add_argument("--patience", type=float, default=1, help="a factor on the time limits")
    options = parser.parse_args()
    if options.cifar10 and not options.cifar10.exists():
        parser.error(f"--cifar10 {options.cifar10} does not exist.")
    if options.small:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    with machine.scratch_folder(options.json.parent) as scratch:
        about = machine.describe()
        print(about["hardware"], about["problem"] or "", flush=True)
        check = Check(scratch, about["gpus"] > 0, options.cifar10 and options.cifar10.resolve())
        parts: dict[str, dict] = {}
        for seconds, stage in STAGES:
            left = TOTAL_SECONDS * options.patience - (time.monotonic() - began)
            chosen = {name: x for name, x in stage.items() if name in (options.only or stage)}
            parts |= run_together(chosen, check, min(left, seconds * options.patience))
    goals = speed_goals.judged(parts.get("speed", {}))
    fine = all(part["status"] in ("passed", "skipped") for part in parts.values())
    passed = fine and not about["problem"]
    seconds = round(time.monotonic() - began, 1)
    found = {**about, "passed": passed, "seconds": seconds, "goals": goals, "parts": parts}
    write_results(options.json, found)
    for name, goal in goals.items():
        measured = f" at {goal['measured']}" if goal["measured"] else ""
        print(f"{name}: {goal['status']}{measured}")
    print(f"{'Passed' if passed else 'Failed'} in {seconds:.0f} s: {options.json}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
