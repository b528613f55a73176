"""Training batches: the teacher judged each sound alone, and the student hears them mixed and degraded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from edge_sc.labels import QUIET
from edge_sc.training.envelopes import compute_block_power
from edge_sc.training.examples import Examples
from edge_sc.training.label_space import UNLABELLED, LabelSpace
from edge_sc.training.log_mel import BatchLogMel
from edge_sc.training.random_tensors import sample_flags, sample_gains
from edge_sc.training.recording_chain import RecordingChain
from edge_sc.training.targets import Targets, mix_targets


@dataclass(frozen=True)
class MixingOptions:
    """Gains compare the loudest parts of two crops."""

    background_probability: float = 0.55
    background_gain_db: tuple[float, float] = (-20, 14)
    third_source_probability: float = 0.2  # of the mixtures
    third_source_gain_db: tuple[float, float] = (-18, 0)
    # These mask the most events in a home, and speech must be found under anything for the speech guard.
    frequent_backgrounds: tuple[str, ...] = ("speech", "music")
    frequent_background_weight: float = 2.5


class Batch(NamedTuple):
    frames: Tensor  # [batch, frames, bands]
    targets: Targets
    is_mixed: Tensor  # [batch, 1]


def _select_targets(targets: Targets, rows: Tensor) -> Targets:
    return Targets(*(tensor[rows] for tensor in targets))


class Mixer:
    """Without a recording chain, the examples pass unchanged."""

    def __init__(
        self,
        space: LabelSpace,
        log_mel: BatchLogMel,
        chain: RecordingChain | None,
        options: MixingOptions | None = None,
    ) -> None:
        self._space = space
        self._log_mel = log_mel
        self._chain = chain
        self._options = options or MixingOptions()

    def _has_scene(self, examples: Examples, label: str) -> Tensor:
        return (examples.scenes == self._space.find_scene_index(label)) & (examples.scenes != UNLABELLED)

    def _compute_background_weights(self, examples: Examples) -> Tensor:
        """Long, steady sounds are the likeliest backgrounds."""
        power = compute_block_power(examples.samples)
        coverage = (power > 0.01 * power.amax(dim=1, keepdim=True)).float().mean(dim=1)
        weights = coverage.square() + 0.02
        for label in self._options.frequent_backgrounds:
            weights *= torch.where(self._has_scene(examples, label), self._options.frequent_background_weight, 1)
        return weights * ~self._has_scene(examples, QUIET) + 1e-12

    def _mix_batch(self, examples: Examples, rows: Tensor, background_rows: Tensor) -> Batch:
        options = self._options
        count = len(rows)
        device = rows.device
        samples = examples.samples[rows]
        targets = _select_targets(examples.targets, rows)
        if self._chain is None:
            return Batch(self._log_mel(samples), targets, torch.zeros(count, 1, dtype=torch.bool, device=device))

        is_quiet = self._has_scene(examples, QUIET)
        is_mixed = sample_flags(options.background_probability, count, device) & ~is_quiet[rows, None]
        third_rows = torch.randint_like(rows, len(examples.samples))
        has_third_source = is_mixed & sample_flags(options.third_source_probability, count, device)
        has_third_source &= ~is_quiet[third_rows, None]
        bounds = examples.bounds[rows]
        for added_rows, gain_db, is_added in (
            (background_rows, options.background_gain_db, is_mixed),
            (third_rows, options.third_source_gain_db, has_third_source),
        ):
            gains = sample_gains(gain_db, count, device) * is_added
            samples.addcmul_(examples.samples[added_rows], gains)
            targets = mix_targets(targets, _select_targets(examples.targets, added_rows), gains)
            added_bounds = torch.where(is_added, examples.bounds[added_rows], bounds)
            starts = torch.minimum(bounds[:, 0], added_bounds[:, 0])
            ends = torch.maximum(bounds[:, 1], added_bounds[:, 1])
            bounds = torch.stack([starts, ends], dim=1)
        recorded = self._chain.record_crops(samples, bounds, is_quiet[rows, None])
        return Batch(self._log_mel(recorded), targets, is_mixed)

    def mix_batches(self, examples: Examples, batch_size: int) -> Iterator[Batch]:
        """One pass over the examples, each as the foreground once."""
        count = len(examples.samples)
        rows = torch.randperm(count, device=examples.samples.device)
        background_rows = torch.multinomial(self._compute_background_weights(examples), count, replacement=True)
        for first in range(0, count - batch_size + 1, batch_size):
            part = slice(first, first + batch_size)
            yield self._mix_batch(examples, rows[part], background_rows[part])
