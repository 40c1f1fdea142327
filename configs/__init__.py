"""The Hydra configs that the commands compose."""
