"""`generator=pool`: images that were generated elsewhere."""
