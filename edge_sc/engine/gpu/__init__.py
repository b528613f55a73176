"""The TensorRT back end, its two plugins and their kernels."""
