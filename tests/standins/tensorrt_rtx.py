"""TensorRT-RTX: the TensorRT stand-in with a compute capability, a runtime config, and no plugins."""

import enum
import json

import onnx
import standin_driver as driver
import tensorrt

__version__ = "1.7.1"
BuilderFlag = enum.Enum("BuilderFlag", "REQUIRE_USER_ALLOCATION")
ComputeCapability = enum.Enum("ComputeCapability", "CURRENT SM75 SM89")
DynamicShapesKernelSpecializationStrategy = enum.Enum("DynamicShapesKernelSpecializationStrategy", "LAZY EAGER NONE")


def __getattr__(name):
    return getattr(tensorrt, name)


class IBuilderConfig(tensorrt._Config):
    num_compute_capabilities = 0

    def set_compute_capability(self, _capability, index):
        return index < self.num_compute_capabilities


class Builder(tensorrt.Builder):
    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        assert not any(node.domain for node in network.model.graph.node)
        network.model.producer_name = json.dumps(BuilderFlag.REQUIRE_USER_ALLOCATION in config.flags)
        return super().build_serialized_network(network, config)


class IRuntimeConfig:
    dynamic_shapes_kernel_specialization_strategy = DynamicShapesKernelSpecializationStrategy.LAZY

    def set_execution_context_allocation_strategy(self, strategy):
        self._allocation_strategy = strategy

    def create_runtime_cache(self):
        return object()

    def set_runtime_cache(self, _cache):
        return True


class IExecutionContext(tensorrt._ExecutionContext):
    def is_stream_capturable(self, _stream):
        return json.loads(self._engine.model.producer_name) and "no-capture" not in driver.FAULTS


class ICudaEngine(tensorrt._Engine):
    def create_runtime_config(self):
        return IRuntimeConfig()

    def create_execution_context(self, config):
        assert config._allocation_strategy == tensorrt.ExecutionContextAllocationStrategy.USER_MANAGED
        return IExecutionContext(self)


class Runtime(tensorrt.Runtime):
    def deserialize_cuda_engine(self, serialized):
        return ICudaEngine(self.logger, onnx.load_from_string(serialized))
