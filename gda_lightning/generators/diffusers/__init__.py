"""`generator=diffusers`: a pretrained Hugging Face pipeline."""
