"""Reproduces a figure of the docs: `python benchmarks/run.py NAME [ARGUMENTS]`.

Without a name it measures speed and memory. `NAME --help` gives a benchmark's arguments.
"""

import ast
import runpy
import sys
from pathlib import Path

NAMES = (
    *("timings", "outside", "pools", "certificates", "photographs", "at_work", "wins", "verdicts"),
    *("int8", "rounding", "generators", "quality", "pipelines", "grouping", "gap_limit"),
    *("stability", "kills"),
)


def describe(name: str) -> str:
    source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    return ast.get_docstring(ast.parse(source)) or ""


def main(arguments: list[str]) -> None:
    if arguments == ["--help"]:
        print(__doc__, *(f"{x:14}{describe(x).splitlines()[0]}" for x in NAMES), sep="\n")
        return
    is_named = arguments and not arguments[0].startswith("-")
    name, *rest = arguments if is_named else ["timings", *arguments]
    if name not in NAMES:
        sys.exit(f"There is no benchmark '{name}'. Choose from {', '.join(NAMES)}.")
    file = Path(__file__).with_name(f"{name}.py")
    if "--help" in rest and "argparse" not in file.read_text(encoding="utf-8"):
        print(describe(name))
        return
    sys.argv = [f"run.py {name}", *rest]
    runpy.run_path(str(file), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
