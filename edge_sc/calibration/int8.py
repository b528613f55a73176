"""Static INT8 quantisation, written as explicit Q/DQ nodes by ONNX Runtime's quantiser."""

import logging
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from scipy.special import expit

from edge_sc.audio.files import AudioFile
from edge_sc.dsp.preprocessor import AudioPreprocessor
from edge_sc.engine.cpu import CpuRunner
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory, check_unused, copy_model
from edge_sc.engine.onnx_utils import compress_weights, decompress_weights
from edge_sc.engine.onnxruntime_check import check_onnxruntime_import
from edge_sc.engine.options import Precision
from edge_sc.engine.runner import Network
from edge_sc.engine.self_test import read_reference, write_reference
from edge_sc.errors import UserError
from edge_sc.stream.activations import OutputActivation

check_onnxruntime_import()

from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static  # noqa: E402

_PRODUCT_OPERATORS = ["MatMul", "Gemm"]
_MAX_SILENT_RANGE = 1e-6  # of a window's log-mel values
_MIN_DETECTION_SCORE = 0.1  # lower scores are too numerous and too far from any threshold to count in the error


@dataclass(frozen=True)
class Int8Options:
    max_loss_points: float = 1.0  # of scene accuracy; above this nothing is written
    target_loss_points: float = 0.3  # above this the most sensitive layers revert to float
    max_detection_error: float = 0.03  # of the detection scores; above this layers revert, or nothing is written
    min_window_count: int = 16
    max_window_count: int = 600
    # A network with a smaller share of quantisable weights gets no INT8 graph, unless no network has more.
    min_quantizable_share: float = 1 / 3
    quantize_detection_output: bool = False  # gives a smaller graph, and less exact detection scores


@dataclass(frozen=True)
class Int8Report:
    network: str
    quantized_layer_count: int
    float_layer_count: int
    window_count: int
    agreement: float  # the fraction of windows whose top label equals FP32's
    loss_points: float  # the expected scene accuracy loss, taking FP32's scores as the true probabilities
    detection_error: float  # the mean absolute error of the detection scores

    def meets_target(self, options: Int8Options) -> bool:
        return self.loss_points <= options.target_loss_points and self.detection_error <= options.max_detection_error


def _sample_windows(model: Model, network: Network, paths: Sequence[Path], options: Int8Options) -> list[np.ndarray]:
    """A reservoir sample of the windows that are not digital silence, in random order."""
    rng = np.random.default_rng(0)
    front_end = model.config.front_end
    capacity = options.max_window_count
    reservoir: list[np.ndarray] = []
    seen_count = 0
    for path_index in rng.permutation(len(paths))[: 2 * capacity].tolist():
        with AudioFile(paths[path_index]) as file:
            for block in file.read_blocks():
                preprocessor = AudioPreprocessor(file.rate_hz, front_end.rate_hz)
                samples = preprocessor.process_block(block, is_final=True).model_samples
                for window in model.cut_clip_windows(samples, network):
                    if np.ptp(window) <= _MAX_SILENT_RANGE:
                        continue
                    index = seen_count if seen_count < capacity else rng.integers(seen_count + 1)
                    seen_count += 1
                    if index < capacity:
                        reservoir[index : index + 1] = [window.copy()]
    if len(reservoir) < options.min_window_count:
        min_duration_s = options.min_window_count * network.spec.window_frames / front_end.frames_per_s
        raise UserError(f"INT8 calibration needs at least {min_duration_s:.0f} s of audio that is not silent")
    return [reservoir[index] for index in rng.permutation(len(reservoir))]


class _WindowReader(CalibrationDataReader):
    def __init__(self, input_names: list[str], network: Network, windows: Sequence[np.ndarray]) -> None:
        self._inputs = (dict(zip(input_names, network.build_window_inputs(window), strict=True)) for window in windows)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def _find_quantizable_layers(graph: onnx.GraphProto, quantized_output_size: int | None) -> list[onnx.NodeProto]:
    """Matrix products with constant weights, except those of the output layers, which no other product follows.

    An output layer with `quantized_output_size` columns is included.

    Convolutions stay in float: they either take the wide log-mel range, or are masked layers, whose grouped float
    form is the faster one.
    """
    weight_shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    feeds_product: set[str] = set()
    layers = []
    for node in reversed(graph.node):
        is_product = node.op_type in _PRODUCT_OPERATORS and node.input[1] in weight_shapes
        is_hidden = not feeds_product.isdisjoint(node.output)
        if is_product or is_hidden:
            feeds_product.update(node.input)
        if is_product and (is_hidden or weight_shapes[node.input[1]][-1] == quantized_output_size):
            layers.append(node)
    return layers[::-1]


class _Quantizer:
    """Quantises one network. Ranges are calibrated on a third of the windows and evaluated on the others."""

    def __init__(self, model: Model, network: Network, temporary_directory: Path, options: Int8Options) -> None:
        self.network = network
        self._options = options
        self._config = model.config
        self._activation = OutputActivation(model.config)
        self._float_path = temporary_directory / f"{network.spec.kind}.onnx"
        self._int8_path = temporary_directory / f"{network.spec.kind}.int8.onnx"
        onnx_model = onnx.load(model.directory.get_graph_path(network.spec))
        graph = onnx_model.graph
        decompress_weights(graph)
        for index, node in enumerate(graph.node):
            node.name = node.name or f"node{index}"
        onnx.save(onnx_model, self._float_path)
        self._input_names = [value.name for value in graph.input]
        detection_count = len(model.config.detection_outputs)
        layers = _find_quantizable_layers(graph, detection_count if options.quantize_detection_output else None)
        self.layer_names = [node.name for node in layers]
        sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
        self.quantizable_share = sum(sizes[node.input[1]] for node in layers) / max(1, sum(sizes.values()))

    def _load_int8_network(self) -> Network:
        return Network(self.network.spec, self.network.hop_frames, CpuRunner(self._int8_path))

    def _compute_scores(self, network: Network, windows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The scene scores and the detection scores."""
        logits, _ = network.score_windows(windows)
        scene_logits = self._activation.map_to_columns(logits[:, self._config.scene_slice])
        return self._activation.compute_scores(scene_logits), expit(logits[:, self._config.detection_slice])

    def _quantize_layers(self, layer_names: Sequence[str], windows: Sequence[np.ndarray]) -> None:
        logging.disable(logging.WARNING)  # the quantiser logs advice on preprocessing to the root logger
        try:
            quantize_static(
                self._float_path,
                self._int8_path,
                _WindowReader(self._input_names, self.network, windows),
                QuantFormat.QDQ,
                op_types_to_quantize=_PRODUCT_OPERATORS,
                nodes_to_quantize=list(layer_names),
                per_channel=True,
                reduce_range=True,  # 7-bit weights cannot overflow the 16-bit sums of x86 processors without VNNI
                activation_type=QuantType.QInt8,
                weight_type=QuantType.QInt8,
                extra_options={
                    "ActivationSymmetric": True,  # TensorRT accepts only symmetric ranges and float biases
                    "QuantizeBias": False,
                    "CalibMovingAverage": True,
                    "OpTypesToExcludeOutputQuantization": _PRODUCT_OPERATORS,
                },
            )
        finally:
            logging.disable(logging.NOTSET)

    def search_layers(self, windows: list[np.ndarray]) -> Int8Report:
        """Reverts the most sensitive layers to float, up to half of them, until the loss meets the target."""
        calibration_windows = windows[: len(windows) // 3]
        evaluation_windows = windows[len(windows) // 3 :]
        expected_scene, expected_detection = self._compute_scores(self.network, evaluation_windows)

        def evaluate_layers(layer_names: Sequence[str]) -> tuple[Int8Report, float]:
            """Also returns the mean error of all scores, which resolves smaller differences than the loss."""
            self._quantize_layers(layer_names, calibration_windows)
            scene, detection = self._compute_scores(self._load_int8_network(), evaluation_windows)
            predictions = scene.argmax(axis=1)
            losses = expected_scene.max(axis=1) - expected_scene[np.arange(len(predictions)), predictions]
            is_active = np.maximum(detection, expected_detection) >= _MIN_DETECTION_SCORE
            detection_errors = np.abs(detection - expected_detection)[is_active]
            report = Int8Report(
                network=self.network.spec.kind,
                quantized_layer_count=len(layer_names),
                float_layer_count=len(self.layer_names) - len(layer_names),
                window_count=len(predictions),
                agreement=float(np.mean(predictions == expected_scene.argmax(axis=1))),
                loss_points=float(100 * losses.mean()),
                detection_error=float(detection_errors.mean()) if detection_errors.size else 0.0,
            )
            errors = np.hstack([scene - expected_scene, detection - expected_detection])
            return report, float(np.abs(errors).mean())

        report, _ = evaluate_layers(self.layer_names)
        if report.meets_target(self._options) or len(self.layer_names) == 1:
            return report
        by_sensitivity = sorted(self.layer_names, key=lambda name: -evaluate_layers([name])[1])
        for float_count in range(1, len(by_sensitivity) // 2 + 1):
            report, _ = evaluate_layers(by_sensitivity[float_count:])
            if report.meets_target(self._options):
                break
        return report

    def write_graph(self, directory: ModelDirectory) -> None:
        """Stores the result of `search_layers` and its reference logits."""
        spec = self.network.spec
        onnx_model = onnx.load(self._int8_path)
        compress_weights(onnx_model.graph)
        onnx.save(onnx_model, directory.get_graph_path(spec, Precision.INT8))
        reference = read_reference(directory, spec)
        reference["int8"] = self._load_int8_network().score_windows([reference["frames"]])[0][0]
        write_reference(directory, spec, **reference)


def calibrate_int8(
    directory: ModelDirectory, paths: Sequence[Path], output_directory: Path, options: Int8Options | None = None
) -> list[Int8Report]:
    """Writes a copy of the model that runs in INT8, unless its loss would exceed `options.max_loss_points`."""
    options = options or Int8Options()
    check_unused(output_directory)
    model = Model(directory, Precision.FP32)
    reports = []
    with (
        copy_model(directory, output_directory, precision="int8") as copy,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        quantizers = [_Quantizer(model, network, Path(temporary_directory), options) for network in model.networks]
        max_share = max(quantizer.quantizable_share for quantizer in quantizers)
        if not max_share:
            raise UserError(f"{directory.config.name} has no layers that INT8 would speed up")
        for quantizer in quantizers:
            copy.get_graph_path(quantizer.network.spec, Precision.INT8).unlink(missing_ok=True)
            if quantizer.quantizable_share < min(options.min_quantizable_share, max_share):
                continue
            windows = _sample_windows(model, quantizer.network, paths, options)
            report = quantizer.search_layers(windows)
            if report.loss_points > options.max_loss_points:
                raise UserError(
                    f"INT8 would cost {report.network} {report.loss_points:.1f} points on this audio, and the limit "
                    f"is {options.max_loss_points:g}; nothing was written, so keep using the float model"
                )
            if report.detection_error > options.max_detection_error:
                raise UserError(
                    f"INT8 would change the detection scores of {report.network} by {report.detection_error:.3f}, "
                    f"and the limit is {options.max_detection_error:g}; nothing was written"
                )
            quantizer.write_graph(copy)
            reports.append(report)
    return reports
