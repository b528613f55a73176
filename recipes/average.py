"""Replaces WORK/frito-tiny.safetensors by its mean with the weights that its training started from.

    python -m recipes.average WORK MODEL

After a short run, this recovers the accuracy on clean clips that the starting MODEL had (Wortsman and others, "Robust
fine-tuning of zero-shot models"). Layers and output rows that MODEL lacks keep their trained values.
"""

import sys
from copy import deepcopy
from pathlib import Path

from edge_sc.models.weights import write_weights
from edge_sc.training.initialization import load_model_weights
from recipes.package import load_trained_network, read_label_space

ARCHITECTURE = "frito-tiny"


def main(work_directory: Path, model: str) -> None:
    network = load_trained_network(work_directory, ARCHITECTURE)
    initial_network = deepcopy(network)
    load_model_weights(initial_network, read_label_space(work_directory), model)
    initial_weights = initial_network.state_dict()
    for name, weight in network.state_dict().items():
        weight.lerp_(initial_weights[name], 0.5)
    write_weights(work_directory / f"{ARCHITECTURE}.safetensors", network.half().float())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
