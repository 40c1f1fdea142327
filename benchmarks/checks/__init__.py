"""The parts of `make gpu-check`. Each has a `run`, which returns its entry of the JSON file."""
