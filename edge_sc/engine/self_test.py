"""The self-test: a model directory stores one input per network with its logits, and every load compares them."""

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from edge_sc.dsp.frontend import FrontEnd, LogMel
from edge_sc.engine.architectures import NetworkSpec
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.options import Precision
from edge_sc.engine.runner import Network
from edge_sc.errors import DamagedInputError, SelfTestError

# The maximum logit error, relative to the range of the expected logits.
_TOLERANCES = {Precision.FP32: 0.01, Precision.FP16: 0.03, Precision.INT8: 0.06}


def create_reference_window(front_end: FrontEnd, window_frames: int) -> np.ndarray:
    """[window_frames, bands] of the demo recording, rounded to float16 as it will be stored."""
    import soxr

    from edge_sc.audio import demo

    frames = LogMel(front_end)(soxr.resample(demo.synthesize_demo_recording(), demo.RATE_HZ, front_end.rate_hz))
    return np.resize(frames, (window_frames, front_end.bands)).astype(np.float16).astype(np.float32)


def write_reference(directory: ModelDirectory, spec: NetworkSpec, frames: np.ndarray, **logits: np.ndarray) -> None:
    """`logits` has the expected output of each stored graph: `fp32`, and optionally `int8`."""
    tensors = {"frames": frames.astype(np.float16), **logits}
    directory.get_reference_path(spec).write_bytes(save(tensors))


def read_reference(directory: ModelDirectory, spec: NetworkSpec) -> dict[str, np.ndarray]:
    path = directory.get_reference_path(spec)
    try:
        reference = load(path.read_bytes())
        shapes = reference["frames"].shape, reference["fp32"].shape
    except (OSError, SafetensorError, KeyError) as error:
        raise DamagedInputError(f"cannot read {path}: {error}") from error
    config = directory.config
    if shapes != ((spec.window_frames, config.front_end.bands), (config.logit_count,)):
        raise DamagedInputError(f"{directory.path}: config.json does not fit the network's window, bands or labels")
    return reference | {"frames": reference["frames"].astype(np.float32)}


def run_self_test(directory: ModelDirectory, network: Network, backend: str, precision: Precision) -> None:
    """Raises `SelfTestError` unless `network` reproduces the stored logits. Each head is compared separately."""
    spec = network.spec
    reference = read_reference(directory, spec)
    subject = f"the {spec.kind} of {directory.path} fails its self-test on {backend} in {precision}"
    expected = reference.get(directory.get_stored_precision(spec, precision))
    logits = network.score_windows([reference["frames"]])[0][0]
    if expected is None or logits.shape != expected.shape:
        raise SelfTestError(f"{subject}: the graph and the reference are of different models; reinstall the model")
    head_slices = (directory.config.scene_slice, directory.config.detection_slice)
    for head_slice in head_slices:
        if not expected[head_slice].size:
            continue
        error = np.abs(logits - expected)[head_slice].max() / max(np.ptp(expected[head_slice]), 1)
        if not error <= _TOLERANCES[precision]:  # also true for NaN
            raise SelfTestError(
                f"{subject}, with a logit error of {error:.0%}; reinstall the model, or try --precision fp32"
            )
