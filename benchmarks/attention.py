"""Sparse against masked and fused dense attention: a whole FRITO on the paper's 12x99 grid, r6-v1, tiny width.

    python -m benchmarks.attention

All three share the weights, PyTorch's fused kernel and the last block that computes only the global tokens.
"""

from functools import partial

import torch

from benchmarks.timing import measure_cpu_times, print_table
from edge_sc.models.attention import dense_attention, masked_attention, sparse_attention
from edge_sc.models.frito import Frito
from edge_sc.models.presets import PRESETS

ATTENTION_FUNCTIONS = {"Masked": masked_attention, "Fused dense": dense_attention, "Sparse": sparse_attention}


def measure_peak_megabytes(run):
    """PyTorch's peak allocation, excluding the weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return changes.cumsum(0).max().item() / 1e6


@torch.inference_mode()
def main():
    torch.set_num_threads(1)
    spec = PRESETS["frito-base"].network.model_copy(update={"width": 192, "heads": 3})
    rows = []
    for dtype in (torch.float32, torch.bfloat16):
        network = Frito(spec, 128, 10).eval().to(dtype)
        frames = torch.randn(1, 1000, 128, dtype=dtype)
        candidates = {name: partial(network, frames, attention) for name, attention in ATTENTION_FUNCTIONS.items()}
        times = measure_cpu_times(candidates, 15)
        for name, seconds in times.items():
            speedup = f"{seconds / times['Sparse'] - 1:+.0%}"
            rows.append(
                [
                    f"{name}, {str(dtype)[6:]}",
                    f"{1000 * seconds:.0f}",
                    speedup,
                    f"{measure_peak_megabytes(candidates[name]):.1f}",
                ]
            )
    print_table(["", "ms", "Sparse is faster by", "Peak MB"], rows)


if __name__ == "__main__":
    main()
