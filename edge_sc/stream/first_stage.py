"""Runs the front end and the first network over a stream."""

import math

import numpy as np

from edge_sc.dsp.frontend import MelStream
from edge_sc.engine.model import Model
from edge_sc.engine.runner import Outputs
from edge_sc.stream.frame_buffer import FrameBuffer

_MIN_FINAL_HOP_FRACTION = 0.25  # a shorter remainder of audio joins the previous hop


def count_hops(duration_s: float, hop_s: float) -> int:
    """The number of hops in a whole stream that is not empty."""
    return max(1, math.ceil(duration_s / hop_s - _MIN_FINAL_HOP_FRACTION))


class FirstStage:
    """Each hop is scored from the window centred on it, padded with silence beyond the ends of the stream."""

    def __init__(self, model: Model) -> None:
        config = model.config
        self._hop_frames = config.hop_frames
        self.lookahead_frames = config.lookahead_frames
        self._lookback_frames = config.networks[0].window_frames - config.hop_frames - self.lookahead_frames

        self._log_mel = model.log_mel
        self._mel_stream = MelStream(model.log_mel)
        self._network_stream = model.networks[0].create_stream(config.front_end.bands)
        self.frames = FrameBuffer(config.front_end.bands, model.log_mel.padding_value)

    def count_missing_samples(self) -> int:
        """A lower bound on the samples that the next output still needs."""
        return self._mel_stream.count_missing_samples()

    def process_samples(self, samples: np.ndarray, final_hop_count: int | None = None) -> Outputs | None:
        """Takes mono samples at the model's rate, and returns the outputs of the hops that they complete, if any.

        The last call passes `final_hop_count`. The outputs then add up to at least that many hops.
        """
        mel_power = self._mel_stream.process_block(samples, is_final=final_hop_count is not None)
        if not len(mel_power) and final_hop_count is None:
            return None
        frames = self._log_mel.compress_power(mel_power)
        is_stream_start = self.frames.frame_count == 0
        self.frames.append_frames(frames)
        if is_stream_start:
            frames = np.concatenate([self._log_mel.create_padding(self._lookback_frames), frames])
        if final_hop_count is not None:
            required_frame_count = final_hop_count * self._hop_frames + self.lookahead_frames
            missing_frame_count = max(0, required_frame_count - self.frames.frame_count)
            frames = np.concatenate([frames, self._log_mel.create_padding(missing_frame_count)])
        return self._network_stream.process_frames(frames)
