"""Finds the user's image files, and the label, split and group of each. It loads no torch."""
