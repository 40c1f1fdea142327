"""`gda train`: one classifier on real plus synthetic images, measured against theory."""
