"""Both implementations of `CudaContext` meet one contract."""

from contextlib import ExitStack

import numpy as np
import pytest

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("class_name", ["BindingsContext", "PycudaContext"])
def test_buffers_are_copied_on_a_stream_of_the_primary_context(class_name):
    from cuda.bindings import driver as cu

    from edge_sc.engine.gpu import context
    from edge_sc.engine.gpu.driver import CudaGraph, call_driver

    if class_name == "PycudaContext":
        pytest.importorskip("pycuda.driver")
    previous_context = int(call_driver(cu.cuCtxGetCurrent))
    with getattr(context, class_name)() as cuda, ExitStack() as resources:
        device = call_driver(cu.cuDeviceGet, 0)
        assert int(call_driver(cu.cuCtxGetCurrent)) == int(call_driver(cu.cuDevicePrimaryCtxRetain, device))
        call_driver(cu.cuDevicePrimaryCtxRelease, device)
        sent = cuda.allocate_pinned(1000, resources)
        received = cuda.allocate_pinned(1000, resources)
        address = cuda.allocate_device(4000, resources)
        assert cuda.stream
        assert address % 256 == 0

        graph = CudaGraph(cuda.stream, lambda: (cuda.upload(address, sent), cuda.download(received, address)))
        for value in (1, 2):
            sent[:] = np.arange(1000) * value
            graph.replay()
            cuda.synchronize()
            np.testing.assert_array_equal(received, sent)
        graph.close()
    assert int(call_driver(cu.cuCtxGetCurrent)) == previous_context
