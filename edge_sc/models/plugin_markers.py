"""Marks, during ONNX export, the tensors that a TensorRT plugin can compute in place of standard operators."""

import json
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from edge_sc.engine.plugin_schema import MARKER_PREFIX, NAMESPACE


def add_plugin_marker(result: Tensor, inputs: Sequence[Tensor], **description: object) -> Tensor:
    """Declares that the plugin computes `result` from `inputs` and the constant `tables` of `description`."""
    if not torch.onnx.is_in_onnx_export():
        return result
    attributes: dict[str, Any] = {"description": json.dumps(description, separators=(",", ":"))}
    return torch.onnx.ops.symbolic(
        f"{NAMESPACE}::Mark", [result, *inputs], attributes, dtype=result.dtype, shape=result.shape, version=1
    )


def convert_markers_to_identity(model: onnx.ModelProto) -> None:
    """Replaces each marker with an Identity node, which every ONNX runtime accepts and optimises away."""
    for node in model.graph.node:
        if node.domain == NAMESPACE:
            description = json.loads(node.attribute[0].s) | {"inputs": node.input[1:]}
            doc_string = MARKER_PREFIX + json.dumps(description, separators=(",", ":"))
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name, doc_string))
    for opset in [opset for opset in model.opset_import if opset.domain == NAMESPACE]:
        model.opset_import.remove(opset)
