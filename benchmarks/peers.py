"""YAMNet and mn04, run as their authors specify, on 16 kHz samples."""

from pathlib import Path

import numpy as np
import onnxruntime
import soxr
from ai_edge_litert.interpreter import Interpreter

from edge_sc.dsp.frontend import PASST_FRONT_END, LogMel
from edge_sc.models.importers.options import read_labels

RATE_HZ = 16_000


class Yamnet:
    WINDOW_SIZE = 15_600
    HOP_SIZE = 7680

    def __init__(self, data_directory: Path, embeddings: bool = False):
        self.labels = read_labels(data_directory / "peers" / "yamnet_521_labels.txt")
        path = str(data_directory / "peers" / "yamnet.tflite")
        self._model = Interpreter(path, num_threads=1, experimental_preserve_all_tensors=embeddings)
        self._model.allocate_tensors()
        self._input = self._model.get_input_details()[0]["index"]
        self._outputs = [self._model.get_output_details()[0]["index"]]
        if embeddings:  # the input of the last layer
            vectors = [tensor for tensor in self._model.get_tensor_details() if tensor["shape"].prod() == 1024]
            self._outputs.append([tensor["index"] for tensor in vectors if tensor["shape"][-1] == 1024][-1])

    def __call__(self, samples):
        """Scores, and embeddings if requested, of each window."""
        samples = np.pad(samples, (0, max(0, self.WINDOW_SIZE - len(samples))))
        rows = []
        for start in range(0, len(samples) - self.WINDOW_SIZE + 1, self.HOP_SIZE):
            self._model.set_tensor(self._input, samples[start : start + self.WINDOW_SIZE])
            self._model.invoke()
            rows.append([self._model.get_tensor(index).reshape(-1) for index in self._outputs])
        return [np.array(column) for column in zip(*rows, strict=True)]


class Mn04:
    WINDOW_SIZE = 5 * RATE_HZ

    def __init__(self, data_directory: Path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(data_directory / "peers" / "mn04_as.onnx", options)
        self._log_mel = LogMel(PASST_FRONT_END)

    def __call__(self, samples):
        """Logits and embeddings of each 5 s."""
        rows = []
        for part in np.array_split(samples, max(1, round(len(samples) / self.WINDOW_SIZE))):
            frames = self._log_mel(soxr.resample(part, RATE_HZ, PASST_FRONT_END.rate_hz))
            rows.append(self._session.run(None, {"spec": frames.T[None, None]}))
        return [np.concatenate(column) for column in zip(*rows, strict=True)]
