"""These tests are for real hardware. `test_gpu_backend.py` also runs them all against stand-ins."""

import os

import pytest

from edge_sc.engine.gpu import backend
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.errors import GpuError


def pytest_runtest_setup(item):
    try:
        backend.find_gpu()
        if item.get_closest_marker("tensorrt"):
            backend.describe_library(EngineKind.PLUGINS)
        if item.get_closest_marker("rtx"):
            backend.describe_library(EngineKind.RTX)
    except GpuError as error:
        (pytest.fail if os.environ.get("EDGE_SC_REQUIRE_GPU") else pytest.skip)(f"needs a GPU: {error}")
