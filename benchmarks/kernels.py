"""The shipped GPU kernels against PyTorch's own calls, in FP16. Needs a GPU, cuda-bindings and a CUDA build of torch.

    python -m benchmarks.kernels

Every result is checked against a library's, and every call is replayed from a CUDA graph, so launch overhead counts
for none.
"""

import statistics
import sys
from functools import partial

import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.timing import print_table
from edge_sc.engine.gpu.driver import Kernel
from edge_sc.engine.gpu.launch_config import plan_attention_launch, plan_conditional_launch
from edge_sc.models.attention import split_heads
from edge_sc.models.masks import frito_mask
from edge_sc.models.mclnn import MaskedConditional, Mclnn
from edge_sc.models.presets import PRESETS
from edge_sc.models.streaming import GroupedLayer

CALLS_PER_GRAPH = 20
PAPER_BATCH_SIZES = (1, 64)
SHIPPED_BATCH_SIZES = (1, 16, 128)


def measure_microseconds(run):
    for _ in range(3):  # compiles, and lets cuDNN choose an algorithm
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            run()
    durations_us = []
    for _ in range(30):
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        durations_us.append(1000 * start.elapsed_time(end) / CALLS_PER_GRAPH)
    return statistics.median(durations_us)


def build_kernel_calls(launch, inputs, output):
    """The build that this GPU gets, and the portable one, which on most GPUs is the same."""

    def run(kernel):
        pointers = [tensor.data_ptr() for tensor in (*inputs, output)]
        kernel.launch(launch, pointers, torch.cuda.current_stream().cuda_stream)
        return output

    return {
        "ours": partial(run, Kernel(launch.variant)),
        "portable": partial(run, Kernel(launch.variant, portable=True)),
    }


def build_attention_calls(architecture, r, batch_size, include_flex):
    preset = PRESETS[architecture]
    spec = preset.network
    row_count, column_count = spec.compute_grid_shape(preset.front_end.bands)
    global_count = spec.global_tokens
    token_count = global_count + row_count * column_count
    qkv = torch.randn(batch_size, token_count, 3 * spec.width, device="cuda", dtype=torch.half)
    parts = split_heads(qkv, 3, spec.heads)
    mask = torch.from_numpy(frito_mask(row_count, column_count, global_count, r, 1)).cuda()
    bias = torch.where(mask, 0, -torch.inf).half()
    launch = plan_attention_launch("fp16", [qkv.shape], spec.heads, row_count, column_count, global_count, r, 1)
    calls = build_kernel_calls(launch, [qkv], qkv.new_empty(batch_size, token_count, spec.width))
    calls["fused, dense"] = lambda: functional.scaled_dot_product_attention(*parts)
    calls["fused, masked"] = lambda: functional.scaled_dot_product_attention(*parts, bias)
    expected = calls["fused, masked"]().transpose(1, 2).flatten(2)
    for name in ("ours", "portable"):
        torch.testing.assert_close(calls[name](), expected, atol=5e-3, rtol=0)

    def is_allowed(_batch, _head, query, key):
        cluster_size = r * column_count
        is_local = (query - global_count) // cluster_size == (key - global_count) // cluster_size
        return (query < global_count) | (key < global_count) | is_local

    if include_flex:
        block_mask = create_block_mask(is_allowed, None, None, token_count, token_count)
        compiled = torch.compile(flex_attention, dynamic=False)
        calls["FlexAttention"] = lambda: compiled(*parts, block_mask=block_mask)
        torch.testing.assert_close(calls["FlexAttention"]().transpose(1, 2).flatten(2), expected, atol=5e-3, rtol=0)
    return calls


def build_layer_calls(layer: MaskedConditional, batch_size, output_frames):
    spec = layer.spec
    input_frames = (output_frames - 1) * spec.stride + spec.taps
    x = torch.randn(batch_size, layer.mask.shape[1], 1, input_frames, device="cuda", dtype=torch.half)
    inputs = [x]
    for constant in map(torch.from_numpy, GroupedLayer(layer).plugin_constants()):
        inputs.append(constant.to("cuda", torch.half if constant.is_floating_point() else torch.int32).contiguous())
    scale, bias = layer.fold_batch_norm()
    weight = (layer.compute_kernel() * scale[:, None, None])[:, :, None].cuda().half()
    bias = bias.cuda().half()
    activate = functional.relu
    if layer.slope is not None:
        activate = partial(functional.prelu, weight=layer.slope[:, 0].cuda().half())

    def convolve(x, weight):
        return activate(functional.conv2d(x, weight, bias, (1, spec.stride)))[:, :, 0]

    launch = plan_conditional_launch("fp16", [tensor.shape for tensor in inputs], spec.hidden, spec.taps, spec.stride)
    calls = build_kernel_calls(launch, inputs, x.new_empty(batch_size, spec.hidden, output_frames))
    calls["cuDNN, dense"] = partial(convolve, x, weight)
    channels_last = [tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, weight)]
    calls["cuDNN, channels last"] = partial(convolve, *channels_last)
    for name in ("cuDNN, dense", "cuDNN, channels last"):
        torch.testing.assert_close(calls["ours"](), calls[name](), atol=0.02, rtol=0.01)
    return calls


def build_mclnn_calls(architecture, batch_size, input_frames):
    """All masked layers in turn, each on the frames that `input_frames` new input frames give it."""
    preset = PRESETS[architecture]
    network = Mclnn(preset.network, preset.front_end.bands, 2).eval().requires_grad_(False)
    layer_calls = []
    frame_count = input_frames
    for layer in network.layers:
        frame_count //= layer.spec.stride
        layer_calls.append(build_layer_calls(layer, batch_size, frame_count))

    def run_layers(name):
        for calls in layer_calls:
            calls[name]()

    return {name: partial(run_layers, name) for name in layer_calls[0]}


def list_cases():
    for batch_size in SHIPPED_BATCH_SIZES:
        for architecture in ("mclnn-light", "mclnn-wide"):
            hop_frames = PRESETS[architecture].hop_frames
            yield f"{architecture}, one hop", batch_size, build_mclnn_calls(architecture, batch_size, hop_frames)
        yield "frito-tiny attention", batch_size, build_attention_calls("frito-tiny", 3, batch_size, False)
    for batch_size in PAPER_BATCH_SIZES:
        pooled_frames = PRESETS["mclnn-shallow"].network.pooled_frames
        yield "mclnn-shallow, one segment", batch_size, build_mclnn_calls("mclnn-shallow", batch_size, pooled_frames)
        for r in (3, 6):
            yield f"frito-base attention, r{r}", batch_size, build_attention_calls("frito-base", r, batch_size, True)


def measure_rows():
    for case, batch_size, calls in list_cases():
        durations_us = {name: measure_microseconds(run) for name, run in calls.items()}
        own_durations_us = [durations_us.pop("ours"), durations_us.pop("portable")]
        for name, peer_us in durations_us.items():
            own_cells = [f"{own_us:.1f} ({peer_us / own_us:.2f}x)" for own_us in own_durations_us]
            yield [case, batch_size, name, f"{peer_us:.1f}", *own_cells]


@torch.no_grad()
def main():
    if not torch.cuda.is_available():
        sys.exit("this needs an NVIDIA GPU and a CUDA build of torch")
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    print_table(["", "Batch", "Peer", "Peer's µs", "Ours", "Portable"], measure_rows())


if __name__ == "__main__":
    main()
