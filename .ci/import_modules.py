"""Compiles every module of the installed package, and imports each one that needs no optional dependency."""

import importlib
from pathlib import Path

import edge_sc

OPTIONAL_PACKAGES = {
    "PySide6",
    "cuda",
    "distributed",
    "matplotlib",
    "onnxscript",
    "pycuda",
    "pyqtgraph",
    "tensorrt",
    "torch",
    "triton",
}


def import_modules() -> None:
    package_directory = Path(edge_sc.__file__).parent
    paths = sorted(package_directory.rglob("*.py"))
    imported_count = 0
    for path in paths:
        parts = path.relative_to(package_directory.parent).with_suffix("").parts
        try:
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
            imported_count += 1
        except ModuleNotFoundError as error:
            if str(error.name).partition(".")[0] not in OPTIONAL_PACKAGES:
                raise
            compile(path.read_bytes(), str(path), "exec")
    print(f"Imported {imported_count} of {len(paths)} modules; the others need an extra.")


if __name__ == "__main__":
    import_modules()
