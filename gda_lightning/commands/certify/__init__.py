"""`gda certify`: a guarantee on a classifier's true error."""
