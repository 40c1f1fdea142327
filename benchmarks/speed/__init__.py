"""The parts of benchmarks/run.py. Each has `measure(bench)`, which prints and returns figures."""
