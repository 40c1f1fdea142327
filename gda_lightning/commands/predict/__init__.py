"""`gda predict`: labels for new images."""
