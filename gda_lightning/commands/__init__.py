"""The commands: their one table, and the Python functions that call it."""
