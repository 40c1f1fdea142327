"""The parts of benchmarks/timings.py. The `measure(bench)` of each prints and returns figures."""
