"""What runs the work: Trainers, devices, ranks, child processes, signals and W&B."""

VERSION = "0.3.0"
