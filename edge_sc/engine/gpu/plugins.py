"""The two TensorRT plugins. They use only the API that TensorRT 10.3 and 11 share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import tensorrt as trt

from edge_sc.engine import plugin_schema
from edge_sc.engine.gpu.driver import Kernel
from edge_sc.engine.gpu.launch_config import Launch, count_output_frames, plan_attention_launch, plan_conditional_launch
from edge_sc.engine.gpu.logger import ERROR_MESSAGES
from edge_sc.errors import GpuError

_DTYPES = {trt.DataType.HALF: "fp16", trt.DataType.FLOAT: "fp32"}
_load_kernel = cache(Kernel)
# The 10.3 bindings release a reference that they do not own, so every plugin is kept alive. Each is a few kilobytes.
_plugin_instances: list["_Plugin"] = []


@contextmanager
def _record_errors() -> Iterator[None]:
    """TensorRT only prints what a callback raises, so the error is recorded for the caller to report."""
    try:
        yield
    except Exception as error:
        ERROR_MESSAGES.appendleft(f"a plugin failed: {error!r}")
        raise


def _create_field_collection(arrays: dict[str, np.ndarray]) -> Any:
    """Each array must have one element: the 10.3 bindings misread longer fields under NumPy 2."""
    fields = [trt.PluginField(name, array, trt.PluginFieldType.INT32) for name, array in arrays.items()]
    return trt.PluginFieldCollection(fields)


class _Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    NAME: str
    INTEGER_INPUTS: tuple[int, ...] = ()
    plan_launch: Callable[..., Launch]

    def __init__(self, fields: dict[str, int]) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        self.plugin_name = self.NAME
        self.plugin_version = plugin_schema.VERSION
        self.plugin_namespace = plugin_schema.NAMESPACE
        self.num_outputs = 1
        self.fields = fields
        self._kernel: Kernel | None = None
        # TensorRT 10.3 holds only pointers to the collection and its arrays.
        self._arrays = {name: np.array([value], np.int32) for name, value in fields.items()}
        self._collection = _create_field_collection(self._arrays)
        _plugin_instances.append(self)

    def get_capability_interface(self, _kind: object) -> "_Plugin":
        return self

    def clone(self) -> "_Plugin":
        copy = type(self)(self.fields)
        copy._kernel = self._kernel
        return copy

    def attach_to_context(self, _context: object) -> "_Plugin":
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self._collection

    def set_tactic(self, _tactic: int) -> None:
        """Each plugin has a single tactic."""

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [input_types[0]]

    def supports_format_combination(self, position: int, tensors: Sequence[Any], _input_count: int) -> bool:
        """Tensors after `position` are uninitialised and must not be read."""
        tensor = tensors[position].desc
        if position == 0:
            is_type_supported = tensor.type in _DTYPES
        else:
            is_type_supported = tensor.type == (
                trt.DataType.INT32 if position in self.INTEGER_INPUTS else tensors[0].desc.type
            )
        return is_type_supported and tensor.format == trt.TensorFormat.LINEAR

    def _plan_launch_for(self, inputs: Sequence[Any]) -> Launch:
        return self.plan_launch(_DTYPES[inputs[0].type], [tuple(tensor.dims) for tensor in inputs], **self.fields)

    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.on_shape_change([tensor.desc for tensor in inputs], outputs)

    def on_shape_change(self, inputs: Sequence[Any], _outputs: Sequence[Any]) -> None:
        """Loads the kernel, which `enqueue` must not do: it may be running under graph capture."""
        with _record_errors():
            self._kernel = _load_kernel(self._plan_launch_for(inputs).variant)

    def enqueue(
        self,
        input_tensors: Sequence[Any],
        _output_tensors: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        _workspace: int,
        stream: int,
    ) -> None:
        with _record_errors():
            if self._kernel is None:
                raise GpuError(f"{self.NAME} was enqueued before its shapes were set")
            self._kernel.launch(self._plan_launch_for(input_tensors), [*inputs, *outputs], stream)


def _build_output_shapes(batch: Any, sizes: Sequence[int], builder: Any) -> list[Any]:
    shape = trt.DimsExprs(1 + len(sizes))
    for axis, expression in enumerate([batch, *map(builder.constant, sizes)]):
        shape[axis] = expression
    return [shape]


class AttentionPlugin(_Plugin):
    """qkv [batch, tokens, 3 * width] to [batch, tokens, width]."""

    NAME = plugin_schema.ATTENTION
    plan_launch = staticmethod(plan_attention_launch)

    def get_output_shapes(self, inputs: Sequence[Any], _shape_inputs: object, builder: Any) -> list[Any]:
        tokens, qkv_width = (inputs[0][axis].get_constant_value() for axis in (1, 2))
        return _build_output_shapes(inputs[0][0], [tokens, qkv_width // 3], builder)


class ConditionalPlugin(_Plugin):
    """x [batch, channels, 1, frames] and the kernel's constant inputs, to [batch, hidden, 1, results]."""

    NAME = plugin_schema.CONDITIONAL
    INTEGER_INPUTS = (4, 5)
    plan_launch = staticmethod(plan_conditional_launch)

    def get_output_shapes(self, inputs: Sequence[Any], _shape_inputs: object, builder: Any) -> list[Any]:
        results = count_output_frames(inputs[0][3].get_constant_value(), self.fields["taps"], self.fields["stride"])
        return _build_output_shapes(inputs[0][0], [self.fields["hidden"], 1, results], builder)


class Creator(trt.IPluginCreatorV3One):
    def __init__(self, plugin_class: type[_Plugin]) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self._plugin_class = plugin_class
        self.name = plugin_class.NAME
        self.plugin_version = plugin_schema.VERSION
        self.plugin_namespace = plugin_schema.NAMESPACE
        self._arrays = {name: np.zeros(1, np.int32) for name in plugin_schema.FIELDS[plugin_class.NAME]}
        self.field_names = self._collection = _create_field_collection(self._arrays)

    def create_plugin(self, _name: str, fields: Any, _phase: object) -> _Plugin | None:
        with _record_errors():
            values = {field.name: int(field.data[0]) for field in fields}  # copied: the caller owns the memory
            return self._plugin_class({name: values[name] for name in self._arrays})


@cache
def register_plugins() -> tuple[Creator, ...]:
    """Must be called before parsing and before deserialising. The cache keeps the creators alive."""
    creators = Creator(AttentionPlugin), Creator(ConditionalPlugin)
    for creator in creators:
        if not trt.get_plugin_registry().register_creator(creator, plugin_schema.NAMESPACE):
            raise GpuError(f"TensorRT refused the plugin {creator.name}")
    return creators
