"""Small rewrites of ONNX graphs."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_MIN_COMPRESSED_SIZE = 192  # elements; a smaller tensor is not worth a Cast node
_FLOAT16_SUFFIX = ".half"
_AXES_AS_INPUT_FROM_OPSET = 18


def compress_weights(graph: onnx.GraphProto) -> None:
    """Stores as float16 each weight that float16 represents exactly. A runtime folds the Cast back when loading."""
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor)
        if array.dtype != np.float32 or array.size < _MIN_COMPRESSED_SIZE:
            continue
        compressed = array.astype(np.float16)
        if np.array_equal(compressed, array):
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(compressed, name + _FLOAT16_SUFFIX))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], tensor.name, to=TensorProto.FLOAT))


def decompress_weights(graph: onnx.GraphProto) -> None:
    """The inverse of `compress_weights`."""
    for tensor in graph.initializer:
        if tensor.name.endswith(_FLOAT16_SUFFIX):
            array = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name.removesuffix(_FLOAT16_SUFFIX)))
    for node in [node for node in graph.node if node.name.endswith(_FLOAT16_SUFFIX)]:
        graph.node.remove(node)


def rename_tensor(graph: onnx.GraphProto, old_name: str, new_name: str) -> None:
    """Renames a tensor in every node. The graph's outputs keep their names."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new_name if name == old_name else name for name in names]
    for value in [value for value in graph.value_info if value.name == old_name]:
        graph.value_info.remove(value)


def get_opset_version(model: onnx.ModelProto) -> int:
    return next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))


def prepend_group_maxima(model: onnx.ModelProto, groups: Sequence[Sequence[int]]) -> None:
    """Changes `logits` to [the maximum of each group of its columns | its original columns]."""
    graph = model.graph
    max_group_size = max(map(len, groups))
    indices = np.array([np.resize(group, max_group_size) for group in groups], np.int64)  # padded by repetition
    rename_tensor(graph, "logits", "groups/input")
    graph.initializer.append(numpy_helper.from_array(indices, "groups/indices"))
    if get_opset_version(model) >= _AXES_AS_INPUT_FROM_OPSET:
        graph.initializer.append(numpy_helper.from_array(np.array([3], np.int64), "groups/axes"))
        reduction = helper.make_node("ReduceMax", ["groups/members", "groups/axes"], ["groups/maxima"], keepdims=0)
    else:
        reduction = helper.make_node("ReduceMax", ["groups/members"], ["groups/maxima"], axes=[3], keepdims=0)
    graph.node.append(helper.make_node("Gather", ["groups/input", "groups/indices"], ["groups/members"], axis=2))
    graph.node.append(reduction)
    graph.node.append(helper.make_node("Concat", ["groups/maxima", "groups/input"], ["logits"], axis=2))
    graph.output[0].type.tensor_type.shape.dim[2].dim_value += len(groups)
