"""Models that judge clean crops: an embedding for each window and, from a tagger, a logit for each of its classes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np
import soxr
import torch
from torch import Tensor

from edge_sc.engine.architectures import TaggerSpec
from edge_sc.engine.config import ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.self_test import read_reference
from edge_sc.training.acceleration import compile_function
from edge_sc.training.envelopes import Span, build_window_weights
from edge_sc.training.log_mel import BatchLogMel
from edge_sc.training.torch_tagger import TorchTagger, UnsupportedGraphError


def list_tagger_classes(config: ModelConfig) -> tuple[str, ...]:
    """The classes of a multi-label tagger, which are its last logits. Other models have none."""
    if config.scores != "sigmoid":
        return ()
    return config.detection_outputs if config.scene_groups else config.outputs


class Teacher(Protocol):
    def judge_crops(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, samples] to the logits of any tagger classes and the embeddings, each [batch, windows, size]."""


class TaggerTeacher:
    """A convolutional tagger on the training device. Each window pools its own part of the feature map."""

    def __init__(
        self, directory: ModelDirectory, rate_hz: int, spans: Sequence[Span], device: torch.device, use_compiler: bool
    ) -> None:
        spec = directory.config.networks[-1]
        self._tagger = TorchTagger(directory.get_graph_path(spec))
        self._check_reference(read_reference(directory, spec))
        self._tagger.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._extract_features = compile_function(self._tagger, use_compiler)
        self._log_mel = BatchLogMel(directory.config.front_end, rate_hz).to(device)
        self._spans = spans
        self._window_weights: Tensor | None = None

    def _check_reference(self, reference: dict[str, np.ndarray]) -> None:
        try:
            features = self._tagger(torch.from_numpy(reference["frames"])[None])
            logits = self._tagger.compute_logits(features.mean(dim=2)[:, None])
        except RuntimeError as error:
            raise UnsupportedGraphError(str(error)) from error
        if not np.allclose(logits[0, 0], reference["fp32"][-logits.shape[2] :], atol=0.02):
            raise UnsupportedGraphError("the converted graph does not give the reference logits")

    def judge_crops(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        frames = self._log_mel(samples)
        with torch.autocast(samples.device.type, torch.float16, enabled=samples.is_cuda):
            features = self._extract_features(frames)
        if self._window_weights is None:
            self._window_weights = build_window_weights(self._spans, features.shape[2]).to(samples.device)
        embeddings = (features.float() @ self._window_weights).transpose(1, 2)
        return self._tagger.compute_logits(embeddings), embeddings


class RuntimeTeacher:
    """Any model, on the CPU back end. All windows of a crop share one result."""

    def __init__(self, directory: ModelDirectory, rate_hz: int, spans: Sequence[Span]) -> None:
        self._model = Model(directory)
        self._rate_hz = rate_hz
        self._window_count = len(spans)
        self._first_class_index = directory.config.logit_count - len(list_tagger_classes(directory.config))

    def _judge_crop(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        resampled = soxr.resample(samples, self._rate_hz, self._model.config.front_end.rate_hz)
        network = self._model.networks[-1]
        logits, embeddings = network.score_windows(self._model.cut_clip_windows(resampled, network))
        return logits[:, self._first_class_index :].mean(axis=0), embeddings.mean(axis=0)

    def judge_crops(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        results = [self._judge_crop(crop) for crop in samples.cpu().numpy()]
        logits, embeddings = (
            torch.tensor(np.array(arrays), device=samples.device)[:, None].expand(-1, self._window_count, -1)
            for arrays in zip(*results, strict=True)
        )
        return logits, embeddings


def open_teacher(
    directory: ModelDirectory, rate_hz: int, spans: Sequence[Span], device: torch.device, use_compiler: bool
) -> Teacher:
    if isinstance(directory.config.networks[-1], TaggerSpec):
        with suppress(UnsupportedGraphError):
            return TaggerTeacher(directory, rate_hz, spans, device, use_compiler)
    return RuntimeTeacher(directory, rate_hz, spans)
