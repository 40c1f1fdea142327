"""`generator=gaussian`: a low-rank Gaussian for each class."""
