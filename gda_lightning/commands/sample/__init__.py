"""`gda sample`: a pool of synthetic images, with its quality."""
