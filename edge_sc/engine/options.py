"""Back ends, precisions and limits. Imports only the standard library, so the CLI and the settings can use it."""

from enum import Enum

MAX_BATCH_SIZE = 128
"""The largest number of streams or windows that a TensorRT engine processes in one call."""

GPU_FILE_THREAD_COUNT = 16
"""The default number of files that are read concurrently, so that the GPU can batch their hops."""


class StringEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Backend(StringEnum):
    """The back end that a user requests. `Model.backend` names the one that was selected."""

    AUTO = "auto"
    CPU = "cpu"
    TENSORRT = "tensorrt"
    TENSORRT_RTX = "tensorrt-rtx"


class Precision(StringEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"


class Activation(StringEnum):
    """The function that converts scene logits to scores."""

    SOFTMAX = "softmax"
    SIGMOID = "sigmoid"


DEFAULT_GPU_PRECISION = Precision.FP16
