"""Classification metrics, their confidence intervals, and calibration."""
