"""`generator=edm`: diffusion (Karras et al. 2022)."""
