"""Checks the GPU path in under 8 minutes, without a network, and writes one JSON file. For Linux.

Without a GPU it runs small, on a simulated device, and leaves the goals unmeasured.
"""

import argparse
import os
import sys
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))  # This checkout, with its tests.
os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

from checks import components, gpu_tests, machine, recipe, resuming, speed_goals
from checks.parts import Check, run_together

from gda_lightning.store.results import write_results

SECONDS_IN_ALL = 470
# Each stage's parts run together, for at most that many seconds. Timings have the GPU alone.
STAGES = [
    (200, {"tests": gpu_tests.run, "components": components.run, "resuming": resuming.run}),
    (170, {"speed": speed_goals.run}),
    (SECONDS_IN_ALL, {"recipe": recipe.run}),
]


def main() -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("runs/gpu-check.json"), metavar="FILE")
    parser.add_argument("--cifar10", type=Path, metavar="PATH", help="its archive, or folders")
    parser.add_argument("--small", action="store_true", help="leave any GPU alone")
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
            left = SECONDS_IN_ALL * options.patience - (time.monotonic() - began)
            chosen = {name: x for name, x in stage.items() if name in (options.only or stage)}
            parts |= run_together(chosen, check, min(left, seconds * options.patience))
    goals = speed_goals.judged(parts.get("speed", {}))
    fine = all(part["status"] in ("passed", "skipped") for part in parts.values())
    passed = fine and not about["problem"]
    seconds = round(time.monotonic() - began, 1)
    found = {**about, "passed": passed, "seconds": seconds, "goals": goals, "parts": parts}
    write_results(options.json, found)
    for name, goal in goals.items():
        print(f"{name}: {goal['status']}" + f" at {goal['measured']}" * bool(goal["measured"]))
    print(f"{'Passed' if passed else 'Failed'} in {seconds:.0f} s: {options.json}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
