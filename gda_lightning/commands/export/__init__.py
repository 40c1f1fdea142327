"""`gda export`: a classifier as one ONNX file."""
