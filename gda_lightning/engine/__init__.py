"""The machine and the process: hardware, children, signals, output and seeds. No torch."""

VERSION = "0.2.0"
