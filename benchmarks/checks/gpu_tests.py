"""Runs the tests that are marked `gpu`."""

from importlib.util import find_spec
from pathlib import Path

from checks.parts import Check, status

TESTS = Path(__file__).resolve().parents[2] / "tests"
WORKERS = 4  # Several of them compile, which keeps a core busy and the GPU idle.


class _Outcomes(dict):
    __hash__ = object.__hash__  # pytest keeps its plugins in a set.

    def pytest_runtest_logreport(self, report) -> None:
        if report.when == "call" or not report.passed:
            self[report.nodeid] = report.outcome


def run(check: Check) -> dict:
    import pytest

    outcomes = _Outcomes()
    files = [str(x) for x in sorted(TESTS.rglob("test_*.py")) if "pytest.mark.gpu" in x.read_text()]
    options = ["-m", "gpu", "-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp=tmp"]
    workers = ["-n", str(WORKERS)] if check.on_gpu and find_spec("xdist") else []
    failed = pytest.main([*options, *workers, *files], [outcomes])
    if not failed and "passed" not in outcomes.values():
        return {"status": "skipped", "reason": "They need a GPU.", "tests": outcomes}
    return {"status": status(not failed), "tests": outcomes}
