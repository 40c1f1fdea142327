"""`generator=vary`: variations of the real images, with no training."""
