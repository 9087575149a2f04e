"""The examples' networks, written as ONNX graphs, so that no training framework is needed."""
