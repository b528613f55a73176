"""The compiled variants of the kernels, and the grid and arguments of a launch. Does not import CUDA."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

HEAD_SIZES = (32, 64)
PORTABLE_CAPABILITY = 80  # the minimum compute capability of the kernels


@dataclass(frozen=True)
class Variant:
    kernel: str
    pointers: tuple[str, ...]  # Triton's element types; every other argument is an int32
    constants: dict[str, int]
    warps: int
    stages: int  # of the software pipeline
    capability: int = PORTABLE_CAPABILITY


def _define_attention(dtype: str, head: int, tile: int, stages: int, global_keys: int, global_stages: int) -> Variant:
    constants = {"HEAD": head, "QUERIES": tile, "KEYS": tile, "WARPS": 4}
    constants |= {"GLOBAL_QUERIES": 16, "GLOBAL_KEYS": global_keys, "GLOBAL_STAGES": global_stages}
    return Variant("frito_attention", (dtype,) * 2, constants, constants["WARPS"], stages)


def _define_conditional(dtype: str, depth: int, warps: int) -> Variant:
    constants = {"UNITS": 32, "POSITIONS": 32, "DEPTH": depth}
    return Variant("masked_conditional", (*[dtype] * 4, "i32", "i32", dtype), constants, warps, stages=3)


# FP16 was tuned on an H100, with the portable variants limited to 48 KB of shared memory so that small GPUs run
# several programs at once. A variant with a capability suffix replaces the portable one on that GPU (same grid).
VARIANTS = {
    **{f"attention_fp16_{head}": _define_attention("fp16", head, 64, 3, 32, 2) for head in HEAD_SIZES},
    "attention_fp16_64_sm90": replace(_define_attention("fp16", 64, 64, 3, 32, 3), capability=90),
    **{f"attention_fp32_{head}": _define_attention("fp32", head, 32, 2, 16, 1) for head in HEAD_SIZES},
    "conditional_fp16": _define_conditional("fp16", depth=64, warps=2),
    "conditional_fp32": _define_conditional("fp32", depth=32, warps=4),
}


@dataclass(frozen=True)
class Launch:
    variant: str
    grid: tuple[int, int, int]
    integers: tuple[int, ...]  # the arguments after the pointers


def plan_attention_launch(
    dtype: str, shapes: Sequence[Sequence[int]], heads: int, rows: int, columns: int, globals_: int, r: int, v: int
) -> Launch:
    """`shapes` has the shape of qkv."""
    ((batch, _, qkv_width),) = shapes
    variant = f"attention_{dtype}_{qkv_width // 3 // heads}"
    tile = VARIANTS[variant].constants
    r = min(r, rows)
    tiles = ceil(globals_ / tile["GLOBAL_QUERIES"]) + ceil(rows / r) * ceil(r * columns / tile["QUERIES"])
    return Launch(variant, (tiles, heads, batch), (heads, rows, columns, globals_, r, v))


def count_output_frames(frames: int, taps: int, stride: int) -> int:
    return (frames - taps) // stride + 1


def plan_conditional_launch(dtype: str, shapes: Sequence[Sequence[int]], hidden: int, taps: int, stride: int) -> Launch:
    """`shapes` has the shapes of x, the kernel, the bias, the slopes, the features and the units."""
    (batch, channels, _, frames), *_, (groups, slots), (_, size) = shapes
    variant = f"conditional_{dtype}"
    tile = VARIANTS[variant].constants
    positions = batch * count_output_frames(frames, taps, stride)
    grid = ceil(positions / tile["POSITIONS"]), ceil(size / tile["UNITS"]), groups
    return Launch(variant, grid, (batch, channels, frames, hidden, size, slots // 16, taps, stride))
