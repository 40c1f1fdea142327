"""Plain torch modules: the classifiers, and the generators' networks."""
