"""The parts of `gda study`: its cells, running them, and the verdict on them."""
