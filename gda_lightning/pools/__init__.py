"""Pools of synthetic images: their files, their provenance and their quality."""
