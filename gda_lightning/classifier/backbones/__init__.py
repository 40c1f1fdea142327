"""Finds and loads the pretrained networks of timm and transformers."""
