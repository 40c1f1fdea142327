"""`generator=stylegan2_ada`: StyleGAN2 with adaptive augmentation (Karras et al. 2020)."""
