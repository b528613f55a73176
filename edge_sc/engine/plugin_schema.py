"""The names that exported graphs and the TensorRT plugins share. Imports neither TensorRT nor ONNX.

An exported graph is standard ONNX. Each custom layer ends in an Identity node, the marker, whose doc string
describes the plugin that computes the same tensor. One file therefore serves every back end.
"""

NAMESPACE = "edge_sc"
VERSION = "1"
ATTENTION = "FritoAttention"
CONDITIONAL = "MaskedConditional"
FIELDS = {
    ATTENTION: ("heads", "rows", "columns", "globals_", "r", "v"),
    CONDITIONAL: ("hidden", "taps", "stride"),
}
MARKER_PREFIX = "edge-sc plugin: "
