"""Compute ONNX nodes with PyTorch's own operators. Only a dispute over an answer imports this."""
