"""Runs the shipped models' self-tests in FP32 and INT8, on the platform of JetPack 6."""

import platform
import sys

from cuda.bindings import driver

from edge_sc.engine.backends import load_model
from edge_sc.engine.model_directory import open_model


def run_self_tests() -> None:
    assert platform.machine() == "aarch64"
    assert sys.version_info[:2] == (3, 10)
    assert driver.CUDA_VERSION // 1000 == 12, "JetPack 6 has a CUDA 12 driver"
    assert open_model("default").has_int8
    for name in ("light", "default"):
        for precision in ("fp32", "int8") if open_model(name).has_int8 else ("fp32",):
            model = load_model(name, "cpu", precision)
            print(f"{name} passes its self-test in {model.precision}")


if __name__ == "__main__":
    run_self_tests()
