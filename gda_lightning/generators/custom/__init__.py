"""A user's own subclass of `Generator`, named by `_target_` in a YAML file."""
