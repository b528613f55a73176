"""Runs our builder and our creators on TensorRT-RTX, which parses and builds with no GPU. It can abort the process.

python -m tests.engine.rtx_checks build|build-rtx|parse PRECISION GRAPH...
"""

import json
import sys
from pathlib import Path

import onnx
import tensorrt_rtx

sys.modules["tensorrt"] = tensorrt_rtx

from edge_sc.engine.gpu import build, plugins  # noqa: E402
from edge_sc.engine.gpu.logger import get_logger  # noqa: E402


def parse_first_plugin(path):
    """TensorRT-RTX aborts if a creator returns a plugin, so the patched creator records it and returns None."""
    created = []
    create = plugins.Creator.create_plugin

    def create_and_record(creator, *arguments):
        plugin = create(creator, *arguments)
        created.append({"plugin": plugin.plugin_name} | plugin.fields)

    model = onnx.load(path)
    plugins.Creator.create_plugin = create_and_record
    plugins.register_plugins()
    builder = tensorrt_rtx.Builder(get_logger(tensorrt_rtx))
    network = builder.create_network(1 << int(tensorrt_rtx.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    tensorrt_rtx.OnnxParser(network, get_logger(tensorrt_rtx)).parse(model.SerializeToString())
    plugins.Creator.create_plugin = create
    return created[0]


if __name__ == "__main__":
    task, precision, *paths = sys.argv[1:]
    for path in map(Path, paths):
        if task == "parse":
            print(json.dumps(parse_first_plugin(path)))
        elif task == "build-rtx":
            print(len(build.build_rtx_engine(onnx.load(path), capability=89)))
        else:
            print(len(build.build_engine(onnx.load(path), precision, path.with_name("timings"))))
