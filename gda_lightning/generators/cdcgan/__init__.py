"""`generator=cdcgan`: the GDA paper's conditional DCGAN."""
