"""With this directory on PYTHONPATH, every Python process has a CUDA driver, TensorRT and pycuda, but needs no GPU.

STANDIN_LIBCUDA names the compiled libcuda.c. STANDIN_FAULTS lists the faults to inject.
"""

import os

os.environ["TRITON_INTERPRET"] = "1"

import standin_driver

standin_driver.install(os.environ["STANDIN_LIBCUDA"])
