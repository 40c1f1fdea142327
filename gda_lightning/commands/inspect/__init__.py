"""`gda inspect`: what was read from the data, before anything trains."""
