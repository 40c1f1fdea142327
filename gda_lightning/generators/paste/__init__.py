"""`generator=paste`: masked defects, carried onto images that have none."""
