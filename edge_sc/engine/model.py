"""A model whose networks are loaded on a back end and have passed their self-test."""

import hashlib
from collections.abc import Callable
from functools import cached_property

import numpy as np

from edge_sc.dsp.frontend import LogMel
from edge_sc.engine.architectures import NetworkSpec
from edge_sc.engine.cpu import CpuRunner
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.options import Precision
from edge_sc.engine.runner import Network, Outputs, Runner
from edge_sc.engine.self_test import run_self_test
from edge_sc.engine.windows import compute_covering_starts, cut_windows


class Model:
    """Runs on the CPU unless `create_runner` is given. Has no per-stream state, so streams and threads can share it."""

    def __init__(
        self,
        directory: ModelDirectory,
        precision: str | None = None,
        backend: str = "cpu",
        create_runner: Callable[[NetworkSpec], Runner] | None = None,
    ) -> None:
        self.directory = directory
        self.config = directory.config
        self.precision = Precision(precision or self.config.precision)
        self.backend = backend
        self.backend_reason = ""
        self.log_mel = LogMel(self.config.front_end)
        self.networks: list[Network] = []
        create_runner = create_runner or self._create_cpu_runner
        for spec in self.config.networks:
            network = Network(spec, self.config.hop_frames, create_runner(spec))
            run_self_test(directory, network, backend, self.precision)
            self.networks.append(network)

    def _create_cpu_runner(self, spec: NetworkSpec) -> Runner:
        stored_precision = self.directory.get_stored_precision(spec, self.precision)
        return CpuRunner(self.directory.get_graph_path(spec, stored_precision))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the config and the reference logits, which depend on the weights. Logs store it.

        The format version is hashed as 1, so that a migration does not change a model's identity.
        """
        config_json = self.config.model_copy(update={"format_version": 1}).model_dump_json(warnings=False)
        digest = hashlib.sha256(config_json.encode())
        for spec in self.config.networks:
            digest.update(self.directory.get_reference_path(spec).read_bytes())
        return digest.hexdigest()[:8]

    def cut_clip_windows(self, samples: np.ndarray, network: Network) -> list[np.ndarray]:
        """The fewest log-mel windows that cover `samples`, which are at the model's sample rate."""
        frames = self.log_mel(samples)
        window_frames = network.spec.window_frames
        starts = compute_covering_starts(len(frames), window_frames)
        return cut_windows(frames, starts, window_frames, self.log_mel.padding_value)

    def embed_clip(self, samples: np.ndarray) -> Outputs:
        """The last network's mean scene logits and mean embedding. `samples` are at the model's sample rate."""
        network = self.networks[-1]
        logits, embeddings = network.score_windows(self.cut_clip_windows(samples, network))
        return logits[:, self.config.scene_slice].mean(axis=0), embeddings.mean(axis=0)
