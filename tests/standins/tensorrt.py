"""TensorRT's builder and runtime, emulated by running each node in ONNX Runtime.

The logger, the registry, the fields and the plugins' base classes are NVIDIA's own, from tensorrt-lean.
A plugin receives TensorRT's calls in TensorRT's order, and its `enqueue` receives raw addresses and a raw stream.
"""

import enum
import json
import os
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import standin_driver as driver
import tensorrt_lean as lean
from onnx import helper, numpy_helper

__version__ = os.environ.get("STANDIN_TENSORRT", lean.__version__)
TensorFormat = enum.Enum("TensorFormat", "LINEAR CHW4")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")
BuilderFlag = enum.Enum("BuilderFlag", "FP16 INT8" if __version__.startswith("10.") else "DEBUG")
_TYPES = {"float32": lean.DataType.FLOAT, "float16": lean.DataType.HALF, "int32": lean.DataType.INT32}
_SESSION_OPTIONS = onnxruntime.SessionOptions()
_SESSION_OPTIONS.intra_op_num_threads = 1
_SESSION_OPTIONS.enable_cpu_mem_arena = False
_SESSION_OPTIONS.log_severity_level = 3


def __getattr__(name):
    return getattr(lean, name)


def DimsExprs(rank):
    return [None] * rank


class _Size(int):
    get_constant_value = int.__int__


def _create_plugin(node, fields, phase):
    """Looks up the creator and passes the fields as the 10.3 parser does."""
    names = {attribute.name: attribute.s.decode() for attribute in node.attribute}
    creator = lean.get_plugin_registry().get_creator(node.op_type, names["plugin_version"], names["plugin_namespace"])
    arrays = {field.name: np.array([fields[field.name]], np.int32) for field in creator.field_names}
    values = [lean.PluginField(name, array, lean.PluginFieldType.INT32) for name, array in arrays.items()]
    plugin = creator.create_plugin(node.name, lean.PluginFieldCollection(values), phase)
    for array in arrays.values():
        array[:] = -1  # the plugin must have copied the values
    return plugin


class OnnxParser:
    def __init__(self, network, _logger):
        self._network = network

    def parse(self, serialized):
        self._network.model = onnx.load_from_string(serialized)
        return True


class _Config:
    def __init__(self):
        self.shapes = {}
        self.flags = []
        self.set_flag = self.flags.append

    def set_memory_pool_limit(self, _pool, _size):
        pass

    def add_optimization_profile(self, profile):
        self.shapes = profile.shapes

    def create_timing_cache(self, stored):
        return SimpleNamespace(serialize=lambda: b"timings") if stored in (b"", b"timings") else None

    def set_timing_cache(self, _cache, _ignore_mismatch):
        return True


def _check_cuda_version(logger):
    if "old-driver" in driver.FAULTS:
        logger.log(lean.ILogger.Severity.ERROR, "CUDA initialization failure with error: 35")
        raise TypeError("pybind11::init(): factory function returned nullptr")


class Builder:
    def __init__(self, logger):
        _check_cuda_version(logger)
        self._logger = logger

    def create_network(self, flags):
        return SimpleNamespace(strongly_typed=bool(flags))

    def create_builder_config(self):
        return _Config()

    def create_optimization_profile(self):
        shapes = {}
        return SimpleNamespace(shapes=shapes, set_shape=lambda name, *limits: shapes.update({name: limits}))

    def build_serialized_network(self, network, config):
        model = network.model
        plugin_fields = {}
        if "killed" in driver.FAULTS:
            os.kill(os.getpid(), 9)
        if "no-build" in driver.FAULTS or ("no-strong-typing" in driver.FAULTS and network.strongly_typed):
            self._logger.log(lean.ILogger.Severity.ERROR, "Could not find any implementation")
            return None
        for node in model.graph.node:
            if node.domain:
                values = {attribute.name: attribute.i for attribute in node.attribute}
                plugin = _create_plugin(node, values, lean.TensorRTPhase.BUILD).clone()
                fields = plugin.get_fields_to_serialize()
                plugin_fields[node.name] = {field.name: int(field.data[0]) for field in fields}
        model.doc_string = json.dumps([__version__, config.shapes, plugin_fields])
        return model.SerializeToString()


class Runtime:
    def __init__(self, logger):
        _check_cuda_version(logger)
        self.logger = logger

    def deserialize_cuda_engine(self, serialized):
        try:
            return _Engine(self.logger, onnx.load_from_string(serialized))
        except Exception as error:
            message = f"Serialization assertion failed: {error}"
            self.logger.log(lean.ILogger.Severity.ERROR, message)
            return None


class _Engine:
    device_memory_size_v2 = 4096

    def __init__(self, logger, model):
        self.logger = logger
        self.model = model
        version, self.profile, self.plugin_fields = json.loads(model.doc_string)
        assert version == __version__
        self.num_io_tensors = len(model.graph.input) + len(model.graph.output)

    def get_tensor_shape(self, name):
        min_shape, _, max_shape = self.profile[name]
        return [size if size == limit else -1 for size, limit in zip(min_shape, max_shape, strict=True)]

    def get_tensor_profile_shape(self, name, _profile):
        return self.profile[name]

    def create_execution_context(self, strategy):
        assert strategy == lean.ExecutionContextAllocationStrategy.USER_MANAGED
        return _ExecutionContext(self)


def _view_device_array(address, like):
    return np.frombuffer(driver.get_memory_view(address), like.dtype, like.size).reshape(like.shape)


class _ExecutionContext:
    def __init__(self, engine):
        self._engine = engine
        self._graph = engine.model.graph
        self._values = {tensor.name: numpy_helper.to_array(tensor) for tensor in self._graph.initializer}
        self._addresses = {}
        self._plugin_buffers = []
        self._steps = []
        self._activation_address = None

    def __del__(self):
        for address in self._plugin_buffers:
            driver.free(address)

    def set_device_memory(self, address, size):
        assert address % 256 == 0
        assert self._engine.device_memory_size_v2 <= size <= len(driver.get_memory_view(address))
        self._activation_address = address

    def set_input_shape(self, name, shape):
        min_shape, _, max_shape = self._engine.profile[name]
        self._values[name] = np.zeros(shape, np.float32)
        return all(low <= size <= high for low, size, high in zip(min_shape, shape, max_shape, strict=True))

    def get_tensor_shape(self, name):
        if not self._steps:  # a pass over zeros gives every shape and type
            for node in self._graph.node:
                self._steps.append(self._create_plugin_step(node) if node.domain else self._create_operator_step(node))
        return self._values[name].shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return address % 256 == 0

    def _create_operator_step(self, node):
        values = self._values
        input_names = set(node.input) - {""}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values[name].dtype), None)
            for name in input_names
        ]
        graph = helper.make_graph([node], "node", inputs, list(map(helper.make_empty_tensor_value_info, node.output)))
        model = self._engine.model
        node_model = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
        session = onnxruntime.InferenceSession(node_model.SerializeToString(), _SESSION_OPTIONS)

        def run():
            results = session.run(None, {name: values[name] for name in input_names})
            values.update(zip(node.output, results, strict=True))

        run()
        return partial(driver.enqueue_work, work=run)

    def _create_plugin_step(self, node):
        plugin = _create_plugin(node, self._engine.plugin_fields[node.name], lean.TensorRTPhase.RUNTIME)
        values = self._values
        names = [*node.input, *node.output]
        shapes = [list(map(_Size, values[name].shape)) for name in node.input]
        (shape,) = plugin.get_output_shapes(shapes, [], SimpleNamespace(constant=_Size))
        (kind,) = plugin.get_output_data_types([_TYPES[values[name].dtype.name] for name in node.input])
        values[names[-1]] = np.zeros(shape, lean.nptype(kind))
        tensors = [
            SimpleNamespace(dims=values[name].shape, type=_TYPES[values[name].dtype.name], format=TensorFormat.LINEAR)
            for name in names
        ]
        for position in range(len(names)):
            preceding = [SimpleNamespace(desc=tensor) for tensor in tensors[: position + 1]]
            assert plugin.supports_format_combination(position, preceding, len(node.input))
        plugin = plugin.attach_to_context(None)
        plugin.set_tactic(0)
        addresses = [driver.allocate(size=values[name].nbytes) for name in names]
        self._plugin_buffers += addresses
        buffers = [_view_device_array(address, values[name]) for name, address in zip(names, addresses, strict=True)]
        are_shapes_set = False

        def copy_inputs():
            for name, buffer in zip(node.input, buffers, strict=False):
                buffer[...] = values[name]

        def enqueue(stream):
            nonlocal are_shapes_set
            if not are_shapes_set:
                plugin.on_shape_change(tensors[:-1], tensors[-1:])
                are_shapes_set = True
            driver.enqueue_work(stream, copy_inputs)
            plugin.enqueue(tensors[:-1], tensors[-1:], addresses[:-1], addresses[-1:], 0, stream)
            driver.enqueue_work(stream, lambda: values.update({names[-1]: buffers[-1].copy()}))

        return enqueue

    def execute_async_v3(self, stream):
        driver.get_memory_view(self._activation_address)  # raises unless it is still allocated
        values = self._values
        graph = self._graph
        bound = {name: _view_device_array(address, values[name]) for name, address in self._addresses.items()}

        def copy_outputs():
            for value in graph.output:
                assert values[value.name].dtype == np.float32
                bound[value.name][...] = values[value.name]

        try:
            driver.enqueue_work(stream, lambda: values.update({v.name: bound[v.name].copy() for v in graph.input}))
            for step in self._steps:
                step(stream)
            driver.enqueue_work(stream, copy_outputs)
        except Exception:
            self._engine.logger.log(lean.ILogger.Severity.ERROR, "Assertion status == kSTATUS_SUCCESS failed")
            return False
        return True
