"""`gda study`: plans cells, runs each as an ordinary `train`, and judges their answers."""
