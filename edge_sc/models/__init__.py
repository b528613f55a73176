"""The networks in PyTorch, their masks, checkpoint import and ONNX export."""
