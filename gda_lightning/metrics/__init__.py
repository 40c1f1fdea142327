"""How good answers are: the table of metrics, and calibration. It loads torch only to score."""
