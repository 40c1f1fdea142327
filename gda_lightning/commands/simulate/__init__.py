"""`gda simulate`: the binary Gaussian mixture study."""
