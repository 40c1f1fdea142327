"""Figures and summaries, made from result files alone."""
