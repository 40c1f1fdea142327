"""Figures and summaries. They read results as stored, so they can show any release's."""
