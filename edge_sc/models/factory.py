"""Builds a PyTorch network from its spec, and loads one from a model directory."""

from edge_sc.engine.architectures import FritoSpec, MclnnSpec, NetworkSpec
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.errors import DamagedInputError, UserError
from edge_sc.models.frito import Frito
from edge_sc.models.mclnn import Mclnn
from edge_sc.models.weights import read_weights

TorchNetwork = Mclnn | Frito


def build_network(spec: NetworkSpec, bands: int, class_count: int, detection_count: int = 0) -> TorchNetwork:
    """With a `detection_count` of 0 the network has no detection head."""
    if isinstance(spec, MclnnSpec):
        return Mclnn(spec, bands, class_count, detection_count)
    if isinstance(spec, FritoSpec):
        return Frito(spec, bands, class_count, detection_count)
    raise UserError("an imported ONNX tagger has no PyTorch weights; it can still be a --teacher")


def load_network(directory: ModelDirectory, spec: NetworkSpec) -> TorchNetwork:
    config = directory.config
    if config.scene_groups:  # a tagger, whose only head produces the detection outputs
        network = build_network(spec, config.front_end.bands, len(config.detection_outputs))
    else:
        network = build_network(spec, config.front_end.bands, len(config.outputs), len(config.detection_outputs))
    path = directory.get_weights_path(spec)
    try:
        network.load_state_dict(read_weights(path, network))
    except RuntimeError as error:
        raise DamagedInputError(f"{path} does not fit config.json: {str(error).splitlines()[-1].strip()}") from error
    return network.eval()
