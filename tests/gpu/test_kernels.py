"""The kernels through the real launcher, directly and under graph capture, against PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edge_sc.engine.architectures import MaskedLayerSpec
from edge_sc.engine.gpu.launch_config import HEAD_SIZES, plan_attention_launch, plan_conditional_launch
from edge_sc.models.attention import TokenGrid, masked_attention
from edge_sc.models.mclnn import MaskedConditional
from edge_sc.models.streaming import GroupedLayer

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("dtype", ["fp16", "fp32"])]

GUARD_BYTES = 2**16
DTYPES = {"fp16": np.float16, "fp32": np.float32}
TOLERANCES = {"fp16": 4e-3, "fp32": 2e-5}


def run_kernel(launch, inputs, expected, captured):
    """The buffers are surrounded by 0xFF bytes: an out-of-bounds load reads a NaN, and a store changes them."""
    from edge_sc.engine.gpu.context import BindingsContext
    from edge_sc.engine.gpu.driver import CudaGraph, Kernel

    sizes = [array.nbytes for array in inputs] + [expected.size * inputs[0].itemsize]
    starts = np.cumsum([GUARD_BYTES] + [-(-size // 256) * 256 + GUARD_BYTES for size in sizes]).tolist()
    with BindingsContext() as cuda:
        host = cuda.allocate_pinned(starts[-1] // 4, cuda)
        device = cuda.allocate_device(starts[-1], cuda)
        kernel = Kernel(launch.variant, portable=captured)  # covers both builds on a GPU that has a specific one
        host_bytes = host.view(np.uint8)
        host_bytes[:] = 0xFF
        for start, array in zip(starts, inputs, strict=False):
            host_bytes[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        expected_bytes = host_bytes.copy()

        def enqueue():
            cuda.upload(device, host)
            kernel.launch(launch, [device + start for start in starts[:-1]], cuda.stream)
            cuda.download(host, device)

        if captured:
            graph = CudaGraph(cuda.stream, enqueue)
            cuda.callback(graph.close)
            graph.replay()
        else:
            enqueue()
        cuda.synchronize()
        output = slice(starts[-2], starts[-2] + sizes[-1])
        expected_bytes[output] = host_bytes[output]
        np.testing.assert_array_equal(host_bytes, expected_bytes, "the kernel wrote outside its output")
        return expected_bytes[output].view(inputs[0].dtype).reshape(expected.shape)


@settings(max_examples=20)
@given(
    batch=st.integers(1, 3),
    heads=st.integers(1, 3),
    head=st.sampled_from(HEAD_SIZES),
    rows=st.integers(1, 8),
    columns=st.integers(1, 25),
    globals_=st.integers(1, 3),
    r=st.integers(1, 9),
    v=st.integers(1, 3),
    captured=st.booleans(),
)
@example(batch=1, heads=1, head=64, rows=12, columns=99, globals_=2, r=3, v=1, captured=True)
@example(batch=2, heads=1, head=32, rows=5, columns=7, globals_=70, r=2, v=2, captured=False)
def test_attention_matches_pytorch(dtype, batch, heads, head, rows, columns, globals_, r, v, captured):
    shape = batch, globals_ + rows * columns, 3 * heads * head
    qkv = np.random.default_rng(0).standard_normal(shape).astype(DTYPES[dtype])
    expected = masked_attention(torch.from_numpy(qkv).float(), heads, TokenGrid(range(rows), columns, globals_, r, v))
    launch = plan_attention_launch(dtype, [shape], heads, rows, columns, globals_, r, v)
    result = run_kernel(launch, [qkv], expected.numpy(), captured)
    np.testing.assert_allclose(result, expected, atol=TOLERANCES[dtype], equal_nan=False)


def test_attention_is_correct_for_scores_that_overflow_fp16(dtype):
    qkv = np.random.default_rng(0).standard_normal((1, 42, 192)).astype(DTYPES[dtype])
    qkv[..., :128] *= 200
    expected = masked_attention(torch.from_numpy(qkv).float(), 1, TokenGrid(range(4), 10, 2, 2, 1)).numpy()
    result = run_kernel(plan_attention_launch(dtype, [qkv.shape], 1, 4, 10, 2, 2, 1), [qkv], expected, False)
    np.testing.assert_allclose(result, expected, atol=0.02, equal_nan=False)


@settings(max_examples=20)
@given(
    batch=st.integers(1, 3),
    channels=st.integers(8, 70),
    hidden=st.integers(1, 90),
    order=st.integers(1, 4),
    bandwidth=st.none() | st.integers(2, 8),
    overlap=st.integers(-4, 1),
    stride=st.integers(1, 3),
    extra_frames=st.integers(0, 40),
    captured=st.booleans(),
)
@example(
    batch=1, channels=120, hidden=300, order=15, bandwidth=20, overlap=-5, stride=1, extra_frames=16, captured=True
)
def test_masked_conditional_matches_pytorch(
    dtype, batch, channels, hidden, order, bandwidth, overlap, stride, extra_frames, captured
):
    torch.manual_seed(0)
    spec = MaskedLayerSpec(hidden=hidden, order=order, bandwidth=bandwidth, overlap=overlap, stride=stride)
    layer = MaskedConditional(channels, spec).eval().requires_grad_(False)
    layer.bias.normal_(std=0.3)
    layer.slope.uniform_(-0.5, 1)
    x = torch.randn(batch, channels, spec.taps + extra_frames)
    inputs = [x[:, :, None].numpy(), *GroupedLayer(layer).plugin_constants()]
    inputs = [array.astype(DTYPES[dtype] if array.dtype.kind == "f" else np.int32, order="C") for array in inputs]
    launch = plan_conditional_launch(dtype, [array.shape for array in inputs], hidden, spec.taps, stride)
    expected = layer(x).numpy()
    tolerance = TOLERANCES[dtype] * max(1, np.abs(expected).max())
    np.testing.assert_allclose(
        run_kernel(launch, inputs, expected, captured), expected, atol=tolerance, equal_nan=False
    )
