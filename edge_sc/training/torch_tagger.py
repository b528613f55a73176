"""A convolutional ONNX tagger as a PyTorch module, so that it runs on the training device and can pool locally."""

from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

# Every value is kept as [batch, channels, height, width]. In an EfficientAT graph these operators only add or remove
# axes of size 1; the caller compares the result with the model's reference logits to reject other graphs.
_LAYOUT_OPERATORS = {"Transpose", "Reshape", "Squeeze", "Unsqueeze", "ReduceMax", "Flatten", "Identity"}
_SHAPE_OPERATORS = {"Shape", "Concat"}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Mul": torch.mul,
    "Relu": functional.relu,
    "HardSwish": functional.hardswish,
    "Sigmoid": torch.sigmoid,
    "ReduceMean": lambda x: x.mean(dim=(2, 3), keepdim=True),
}

_Operation = tuple[str, tuple[int, ...]]  # the operator, and the indices of its input values


class UnsupportedGraphError(Exception):
    pass


def _build_convolution(node: onnx.NodeProto, constants: dict[str, Tensor]) -> nn.Conv2d:
    """A Gemm becomes a 1 x 1 convolution."""
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    weight = constants[node.input[1]]
    bias = constants[node.input[2]]
    if weight.ndim == 2:
        weight = (weight if attributes.get("transB") else weight.T)[:, :, None, None]
    groups = attributes.get("group", 1)
    convolution = nn.Conv2d(
        weight.shape[1] * groups,
        weight.shape[0],
        (weight.shape[2], weight.shape[3]),
        stride=attributes.get("strides", 1),
        padding=attributes.get("pads", [0, 0])[:2],
        groups=groups,
    )
    convolution.load_state_dict({"weight": weight, "bias": bias})
    return convolution


class TorchTagger(nn.Module):
    """The graph, split at its last global pooling into a feature extractor and a classifier."""

    def __init__(self, graph_path: Path) -> None:
        super().__init__()
        graph = onnx.load(graph_path).graph
        constants = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        self._convolutions = nn.ModuleDict()
        self._operations: list[_Operation] = []  # operation i computes value i + 1; value 0 is the input
        indices = {graph.input[0].name: 0}
        try:
            for node in graph.node:
                if graph.output[1].name in indices:  # what follows groups the classes into scene labels
                    break
                if node.op_type in _LAYOUT_OPERATORS:
                    indices[node.output[0]] = indices[node.input[0]]
                elif node.op_type not in _SHAPE_OPERATORS:
                    self._append_operation(node, constants, indices)
            self._pooled_index = indices[graph.output[1].name]
        except (KeyError, IndexError) as error:
            raise UnsupportedGraphError(f"{graph_path}: {error!r}") from error
        if self._operations[self._pooled_index - 1][0] != "ReduceMean":
            raise UnsupportedGraphError(f"{graph_path}: the embedding is not a global mean")
        self.requires_grad_(False)

    def _append_operation(self, node: onnx.NodeProto, constants: dict[str, Tensor], indices: dict[str, int]) -> None:
        if node.op_type in ("Conv", "Gemm"):
            self._convolutions[str(len(self._operations))] = _build_convolution(node, constants)
        elif node.op_type not in _FUNCTIONS:
            raise KeyError(node.op_type)
        input_count = 2 if node.op_type in ("Add", "Mul") else 1
        self._operations.append((node.op_type, tuple(indices[name] for name in node.input[:input_count])))
        indices[node.output[0]] = len(self._operations)

    def _evaluate(self, value: Tensor, first_index: int, last_index: int) -> Tensor:
        values = {first_index: value}
        for index in range(first_index, last_index):
            operator, input_indices = self._operations[index]
            function = _FUNCTIONS[operator] if operator in _FUNCTIONS else self._convolutions[str(index)]
            values[index + 1] = function(*(values[input_index] for input_index in input_indices))
        return values[last_index]

    def forward(self, frames: Tensor) -> Tensor:
        """[batch, frames, bands] to embeddings over time, [batch, size, columns]."""
        image = frames.transpose(1, 2)[:, None].contiguous(memory_format=torch.channels_last)
        return self._evaluate(image, 0, self._pooled_index - 1).mean(dim=2)

    def compute_logits(self, embeddings: Tensor) -> Tensor:
        """[batch, windows, size] to [batch, windows, classes]."""
        pooled = embeddings.flatten(0, 1)[:, :, None, None]
        logits = self._evaluate(pooled, self._pooled_index, len(self._operations))
        return logits.flatten(1).unflatten(0, embeddings.shape[:2])
