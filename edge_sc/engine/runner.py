"""A loaded network, and the two ways to run one over a stream of frames."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from edge_sc.engine.architectures import MclnnSpec, NetworkSpec
from edge_sc.engine.options import MAX_BATCH_SIZE
from edge_sc.engine.windows import cut_windows

Outputs = tuple[np.ndarray, np.ndarray]  # logits [windows, config.logit_count] and embeddings [windows, size]


class Runner(Protocol):
    """A graph on one back end. Inputs: frames, then any states. Outputs: logits, embeddings, then the next states."""

    def create_initial_states(self) -> list[Any]:
        """The states of a new stream. They are opaque, and a run may modify them: a GPU keeps them in its memory."""

    def run_all(self, inputs: Sequence[list[Any]]) -> list[list[Any]]:
        """The outputs for each list of inputs. The runs are independent, and every array has a batch axis of 1."""


class Network:
    def __init__(self, spec: NetworkSpec, hop_frames: int, runner: Runner) -> None:
        self.spec = spec
        self.hop_frames = hop_frames
        self.runner = runner
        # An MCLNN graph consumes whole hops, so its first window is left-padded to a multiple of `hop_frames`.
        self.warm_up_frames = -spec.window_frames % hop_frames if isinstance(spec, MclnnSpec) else 0

    def build_window_inputs(self, window: np.ndarray) -> list[Any]:
        if self.warm_up_frames:
            window = np.pad(window, ((self.warm_up_frames, 0), (0, 0)))
        return [window[None], *self.runner.create_initial_states()]

    def score_windows(self, windows: Sequence[np.ndarray]) -> Outputs:
        """Scores each window, [window_frames, bands], independently of the others."""
        logits = []
        embeddings = []
        for offset in range(0, len(windows), MAX_BATCH_SIZE):  # limits the number of states in memory
            inputs = [self.build_window_inputs(window) for window in windows[offset : offset + MAX_BATCH_SIZE]]
            for outputs in self.runner.run_all(inputs):
                logits.append(outputs[0][0, -1])
                embeddings.append(outputs[1][0, -1])
        return np.array(logits), np.array(embeddings)

    def create_stream(self, bands: int) -> "StatefulStream | WindowStream":
        """Window k of the stream is its frames [k * hop_frames, k * hop_frames + window_frames)."""
        stream_class = StatefulStream if isinstance(self.spec, MclnnSpec) else WindowStream
        return stream_class(self, bands)


class StatefulStream:
    """Processes each frame once: the graph returns its layers' states, which are passed to the next run."""

    def __init__(self, network: Network, bands: int) -> None:
        self._network = network
        self._buffer = np.zeros((network.warm_up_frames, bands), np.float32)
        self._states = network.runner.create_initial_states()
        self._incomplete_window_count = (network.spec.window_frames - 1) // network.hop_frames

    def process_frames(self, frames: np.ndarray) -> Outputs | None:
        """The outputs of the windows that `frames` completes, or None if it completes none."""
        buffer = np.concatenate([self._buffer, frames])
        consumed_count = len(buffer) - len(buffer) % self._network.hop_frames
        self._buffer = buffer[consumed_count:]
        if not consumed_count:
            return None
        inputs = [buffer[None, :consumed_count], *self._states]
        logits, embeddings, *self._states = self._network.runner.run_all([inputs])[0]
        skipped_count = min(self._incomplete_window_count, logits.shape[1])
        self._incomplete_window_count -= skipped_count
        if skipped_count == logits.shape[1]:
            return None
        return logits[0, skipped_count:], embeddings[0, skipped_count:]


class WindowStream:
    """Recomputes every window, for networks whose receptive field is the whole window."""

    def __init__(self, network: Network, bands: int) -> None:
        self._network = network
        self._buffer = np.empty((0, bands), np.float32)

    def process_frames(self, frames: np.ndarray) -> Outputs | None:
        """The outputs of the windows that `frames` completes, or None if it completes none."""
        buffer = np.concatenate([self._buffer, frames])
        window_frames = self._network.spec.window_frames
        hop_frames = self._network.hop_frames
        starts = range(0, len(buffer) - window_frames + 1, hop_frames)
        self._buffer = buffer[len(starts) * hop_frames :]
        if not starts:
            return None
        return self._network.score_windows(cut_windows(buffer, starts, window_frames, None))
