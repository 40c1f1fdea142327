"""Finds images that belong together, so that splits and folds can keep them together."""
