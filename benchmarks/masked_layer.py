"""The published shallow layer three ways, each in ONNX Runtime on one thread, with a result for every frame.

python -m benchmarks.masked_layer
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from benchmarks.timing import measure_cpu_times, print_table
from edge_sc.engine.cpu import CpuRunner
from edge_sc.models.export import export_module
from edge_sc.models.mclnn import MaskedConditional
from edge_sc.models.presets import PRESETS
from edge_sc.models.streaming import GroupedLayer

OUTPUT_COUNT = 860  # 20 s


def create_runner(module, example, temporary_directory):
    path = Path(temporary_directory, "layer.onnx")
    onnx.save(export_module(nn.Sequential(module), (torch.from_numpy(example),), None, ["x"], ["y"]), path)
    session = CpuRunner(path)
    return lambda x: session.run_all([[x]])[0][0]


def main():
    preset = PRESETS["mclnn-shallow"]
    segment_frames = preset.network.segment_frames
    pooled_frames = preset.network.pooled_frames
    layer = MaskedConditional(120, preset.network.layers[0]).eval()
    frames = np.random.default_rng(0).standard_normal((1, 120, OUTPUT_COUNT + segment_frames - 1), np.float32)
    segments = np.stack([frames[:, :, start : start + segment_frames] for start in range(OUTPUT_COUNT)])
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_segment = create_runner(layer, segments[0], temporary_directory)
        run_ungrouped = create_runner(layer, frames, temporary_directory)
        run_grouped = create_runner(GroupedLayer(layer), frames[:, :, None], temporary_directory)
    candidates = {
        "Every segment recomputed": lambda: [run_segment(segment) for segment in segments][-1],
        "Each frame once": lambda: run_ungrouped(frames)[..., -pooled_frames:],
        "Each frame once, grouped": lambda: run_grouped(frames[:, :, None])[:, :, 0, -pooled_frames:],
    }
    expected, *others = (run() for run in candidates.values())
    for result in others:
        np.testing.assert_allclose(result, expected, atol=1e-4)
    times = measure_cpu_times(candidates, 9)
    audio_s = OUTPUT_COUNT / preset.front_end.frames_per_s
    baseline_s = times["Every segment recomputed"]
    print_table(
        ["", "ms per second", "Times as fast"],
        [[name, f"{1000 * s / audio_s:.3f}", f"{baseline_s / s:.0f}"] for name, s in times.items()],
    )


if __name__ == "__main__":
    main()
