"""`model=frozen`: a pretrained backbone under a linear head."""
