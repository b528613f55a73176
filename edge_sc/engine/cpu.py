"""The CPU back end: ONNX Runtime on one thread."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_sc.engine.onnxruntime_check import check_onnxruntime_import
from edge_sc.errors import DamagedInputError

_LOG_FATAL_ONLY = 4


class CpuRunner:
    def __init__(self, graph_path: Path) -> None:
        check_onnxruntime_import()
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # The networks are too small to gain from more threads, and idle pool threads spin.
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_FATAL_ONLY
        try:
            # ONNX Runtime opens only UTF-8 paths. It keeps a copy of a graph passed as bytes, so paths are preferred.
            graph = graph_path if str(graph_path).isprintable() else graph_path.read_bytes()
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise DamagedInputError(f"cannot load {graph_path}: {str(error).splitlines()[0]}") from error
        inputs = self._session.get_inputs()
        self._input_names = [value.name for value in inputs]
        self._state_shapes = [tuple(value.shape[1:]) for value in inputs[1:]]

    def create_initial_states(self) -> list[np.ndarray]:
        return [np.zeros((1, *shape), np.float32) for shape in self._state_shapes]

    def run_all(self, inputs: Sequence[list[np.ndarray]]) -> list[list[np.ndarray]]:
        return [self._session.run(None, dict(zip(self._input_names, arrays, strict=True))) for arrays in inputs]
