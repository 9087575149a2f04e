"""From model files to the compiler's graph. Core ML is translated to ONNX first."""
