"""Writing files whole, telling damaged ones, and the limits on what is read."""
