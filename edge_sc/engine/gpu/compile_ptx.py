"""Compiles the kernels ahead of time. Needs Triton but no GPU.

    python -m edge_sc.engine.gpu.compile_ptx [OUTPUT_DIRECTORY]

PTX 8.0 for sm_80 is old enough for JetPack 6's driver, and every later GPU compiles it on loading.
One more variant uses the matrix instructions that only Hopper has.
"""

import json
import os
import sys
from pathlib import Path

from edge_sc.engine.gpu.launch_config import VARIANTS


def compile_variants(output_directory: Path) -> None:
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"  # no source paths, so the same source gives the same PTX
    os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"
    os.environ.pop("TRITON_INTERPRET", None)
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from edge_sc.engine.gpu import kernels

    manifest = {}
    for name, variant in VARIANTS.items():
        function = getattr(kernels, variant.kernel)
        signature = dict.fromkeys(function.arg_names, "i32") | dict.fromkeys(variant.constants, "constexpr")
        signature |= {
            argument: f"*{dtype}" for argument, dtype in zip(function.arg_names, variant.pointers, strict=False)
        }
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(variant.pointers))}
        compiled = triton.compile(
            ASTSource(function, signature, variant.constants, aligned),
            GPUTarget("cuda", variant.capability, 32),
            {"ptx_version": 80, "num_warps": variant.warps, "num_stages": variant.stages},
        )
        metadata = compiled.metadata
        if metadata.global_scratch_size or metadata.profile_scratch_size:
            raise ValueError(f"{name} needs scratch space, which the launcher does not provide")
        (output_directory / f"{name}.ptx").write_text(compiled.asm["ptx"])
        manifest[name] = {"entry": metadata.name, "threads": 32 * variant.warps, "shared_bytes": metadata.shared}
    (output_directory / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    compile_variants(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("ptx"))
