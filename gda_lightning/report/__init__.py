"""The figures and lines of text that several commands share."""
