"""The parts of benchmarks/timings.py. Each has `measure(bench)`, which prints and returns figures."""
